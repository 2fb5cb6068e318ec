package account

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

const (
	mib      = 1 << 20
	total    = 1000 * mib
	ceiling  = 950 * mib
	overhead = 10 * mib
)

// A bench is an account with a clock that moves only when it is told to.
type bench struct {
	Account
	now   time.Time
	cycle uint64
}

func newBench(members int) (*bench, []*Member) {
	b := &bench{now: time.Unix(1000, 0)}
	b.SetMachine(Machine{Total: total, Free: Unlimited})
	b.collected(0)
	for range members {
		b.Join(&Member{Wake: func() {}})
	}
	return b, b.members
}

func (b *bench) reading(live int64) Heap {
	b.cycle++
	return Heap{Cycle: b.cycle, Live: live, Objects: live, Overhead: overhead, Retained: live + overhead}
}

func (b *bench) collected(live int64) { b.Observe(b.reading(live)) }

func (b *bench) settle(m *Member, use Use) Terms {
	use.Limit = total
	return b.Settle(m, use, b.now)
}

func attempt(want int64) Demand { return Demand{Want: want, Attempt: true} }

func TestCreditsStayUnderTheCeilingAndComeBackWhenAskedFor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, members := newBench(3)
		uses := map[*Member]*Use{members[0]: {}, members[1]: {}, members[2]: {}}
		answerWakes := func() {
			for range 3 {
				for _, m := range members {
					if use := uses[m]; m.woken {
						use.Mapped = min(use.Mapped, max(b.settle(m, *use).Keep, use.Firm))
						b.settle(m, *use)
					}
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				m, size := rapid.SampledFrom(members).Draw(t, "member"), rapid.Int64Range(1, 500*mib).Draw(t, "size")
				use := uses[m]
				fits := b.sums().firm+size <= b.most()-b.collectorsRoom()
				use.Demand = attempt(use.Firm + size)
				b.settle(m, *use)
				answerWakes()
				if b.settle(m, *use).Credit >= use.Want {
					use.Firm += size
					use.Mapped = max(use.Mapped, use.Firm)
				} else {
					require.False(t, fits, "the others did not give way")
				}
				use.Demand = Demand{}
				b.settle(m, *use)
			},
			"free": func(t *rapid.T) {
				use := uses[rapid.SampledFrom(members).Draw(t, "member")]
				use.Firm = rapid.Int64Range(0, use.Firm).Draw(t, "rest")
			},
			"": func(t *rapid.T) { require.LessOrEqual(t, b.sums().credit, int64(ceiling-overhead)) },
		})
	})
}

func TestAMemberThatIsNotShortWakesNoOther(t *testing.T) {
	b, members := newBench(2)
	b.settle(members[0], Use{Demand: attempt(100 * mib)})
	terms := b.settle(members[1], Use{Demand: attempt(500 * mib)})
	require.GreaterOrEqual(t, terms.Credit, int64(500*mib))
	require.False(t, members[0].woken)
}

func TestTheUncountedHeapKeepsItsEstimateWhileThatIsInRange(t *testing.T) {
	b, members := newBench(1)
	b.collected(100 * mib)
	b.settle(members[0], Use{Firm: 200 * mib, Counted: 200 * mib})
	for _, step := range []struct{ live, uncounted int64 }{{100, 100}, {300, 100}, {350, 150}, {120, 120}} {
		b.collected(step.live * mib)
		require.Equal(t, overhead+step.uncounted*mib, b.Figures().Base)
	}
}

func TestAFreedCountIsGarbageUntilALaterCollectionHasEnded(t *testing.T) {
	b, members := newBench(1)
	m := members[0]
	clears := func() bool {
		_, ok := b.Clear(m, 0, 600*mib, true, b.now)
		return ok
	}
	b.settle(m, Use{Freed: 600 * mib})
	b.collected(0) // it may have begun before the Free
	require.False(t, clears())
	require.Equal(t, Collect, b.BeginCollection(b.now))
	b.EndCollection(b.reading(0), b.now)
	require.True(t, m.woken)
	require.Zero(t, b.heap.garbage)
	require.True(t, clears())
}

func TestPagesWaitUntilTheRuntimeHasReturnedItsOwn(t *testing.T) {
	b, members := newBench(1)
	b.Observe(Heap{Cycle: b.cycle, Retained: 600 * mib})
	_, ok := b.Clear(members[0], 0, 400*mib, false, b.now)
	require.False(t, ok)
	require.Equal(t, Release, b.BeginCollection(b.now))
	b.EndCollection(b.reading(0), b.now)
	cleared, ok := b.Clear(members[0], 0, 400*mib, false, b.now)
	require.True(t, ok)
	require.Equal(t, ceiling-cleared, b.MemoryLimit())
}

func TestAnExemptRequestIsGrantedAndThenCounted(t *testing.T) {
	b, members := newBench(2)
	b.settle(members[0], Use{Firm: 800 * mib, Mapped: 800 * mib})
	terms := b.Exempt(members[1], Use{Limit: total, Demand: attempt(300 * mib)}, b.now)
	require.GreaterOrEqual(t, min(terms.Credit, terms.Limit), int64(300*mib))
	require.False(t, terms.Pending)
	require.True(t, terms.Tight)
	require.Equal(t, None, b.BeginCollection(b.now))
	require.True(t, b.settle(members[1], Use{Firm: 300 * mib, Mapped: 300 * mib}).Overdrawn)
}

func TestTheCollectorsRoomIsAWish(t *testing.T) {
	b, members := newBench(1)
	b.collected(500 * mib)
	const most, wish = ceiling - overhead - 500*mib, 100 * mib
	holds := Use{Firm: most - wish, Mapped: most - wish}
	for name, demand := range map[string]Demand{
		"a new request":      {Want: most, Since: b.now},
		"a begun claim":      {Want: most, Begun: true},
		"one that's stalled": {Want: most, Since: b.now.Add(-time.Second)},
	} {
		holds.Demand = demand
		require.Equal(t, name != "a new request", b.settle(members[0], holds).Limit == most, name)
	}
	require.EqualValues(t, most, b.settle(members[0], Use{Demand: attempt(most)}).Credit, "it could never fit beside the room")
}

func TestForcedCollectionsTakeUnderATenthOfTheTime(t *testing.T) {
	b, members := newBench(1)
	b.collected(500 * mib)
	began, spent := b.now, time.Duration(0)
	for ; b.now.Sub(began) < time.Minute; b.now = b.now.Add(20 * time.Millisecond) {
		b.settle(members[0], Use{Firm: 400 * mib, Mapped: 400 * mib, Demand: Demand{Want: 600 * mib, Lacks: true, Since: began}})
		if b.BeginCollection(b.now) != None {
			b.now, spent = b.now.Add(300*time.Millisecond), spent+300*time.Millisecond
			b.EndCollection(b.reading(500*mib), b.now)
		}
	}
	require.Positive(t, spent)
	require.LessOrEqual(t, spent, time.Minute/10)
}

func TestWhatIsSpareYieldsToOtherProcesses(t *testing.T) {
	b, members := newBench(1)
	use := Use{Firm: 300 * mib, Spare: 200 * mib, Mapped: 400 * mib}
	b.settle(members[0], use)
	b.SetMachine(Machine{Total: total, Free: 0})
	require.True(t, members[0].woken)
	terms := b.settle(members[0], use)
	require.EqualValues(t, 400*mib-total/20, terms.Keep)
	require.Greater(t, terms.Limit, int64(900*mib), "no other request waits on that reading")
}

func TestAJobThatIsOnlySlowFailsNobody(t *testing.T) {
	b, members := newBench(2)
	waits := Use{Demand: Demand{Want: 500 * mib, Lacks: true, Since: b.now, Jobs: &Jobs{Waiting: []uint64{1}}}}
	b.now = b.now.Add(time.Hour)
	b.settle(members[0], Use{Firm: 800 * mib, Demand: Demand{Jobs: &Jobs{Holding: []uint64{1, 2}}}})
	require.Zero(t, b.settle(members[1], waits).Stuck)
	b.settle(members[0], Use{Firm: 800 * mib, Demand: Demand{Jobs: &Jobs{Holding: []uint64{1}}}})
	require.EqualValues(t, 1, b.settle(members[1], waits).Stuck)
}
