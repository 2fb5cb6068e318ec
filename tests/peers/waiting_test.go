package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
)

// The workloads here run in scripted time, on a real device and on x/sync/semaphore. With -v they print the table of
// docs/performance.md.

// A budget lends a number of bytes, and gives the function that returns them.
type budget func(ctx context.Context, size int) (free func(), err error)

func deviceBudget(t *testing.T, limit int64) budget {
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(limit), actors.WithChecks(nil))
	return func(ctx context.Context, size int) (func(), error) {
		b, err := dev.Alloc(ctx, size)
		return func() { assert.NoError(t, b.Free()) }, err
	}
}

func semaphoreBudget(_ *testing.T, limit int64) budget {
	s := semaphore.NewWeighted(limit)
	return func(ctx context.Context, size int) (func(), error) {
		return func() { s.Release(int64(size)) }, s.Acquire(ctx, int64(size))
	}
}

// A scene is one run of a workload.
type scene struct {
	ctx     context.Context // ends with the run
	take    budget
	seed    uint64
	clients sync.WaitGroup

	mu           sync.Mutex
	small, large []time.Duration // the waits of the jobs that were done
}

func play(t *testing.T, open func(*testing.T, int64) budget, seed uint64, limitMiB int64, length time.Duration, start func(*scene)) *scene {
	s := &scene{seed: seed << 32}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(context.Background(), length)
		defer cancel()
		s.ctx, s.take = ctx, open(t, limitMiB<<20)
		start(s)
		s.clients.Wait()
	})
	slices.Sort(s.small)
	slices.Sort(s.large)
	return s
}

func (s *scene) sleep(seconds float64) {
	select {
	case <-time.After(time.Duration(seconds * float64(time.Second))):
	case <-s.ctx.Done():
	}
}

// hold takes some MiB, runs work and frees them. It adds its wait to waits, unless that is nil.
func (s *scene) hold(ctx context.Context, mib float64, waits *[]time.Duration, work func()) {
	began := time.Now()
	free, err := s.take(ctx, int(mib*(1<<20)))
	if err != nil {
		return
	}
	defer free()
	if waits != nil && s.ctx.Err() == nil {
		s.mu.Lock()
		*waits = append(*waits, time.Since(began))
		s.mu.Unlock()
	}
	work()
}

// loop starts clients at random times up to spread, which each run job again and again.
func (s *scene) loop(clients int, spread float64, job func(*rand.Rand)) {
	for range clients {
		s.seed++
		random := rand.New(rand.NewPCG(s.seed, 0))
		s.clients.Go(func() {
			for s.sleep(spread * random.Float64()); s.ctx.Err() == nil; {
				job(random)
			}
		})
	}
}

// once asks for a large buffer at some time, and gives up after patience.
func (s *scene) once(at, mib float64, patience time.Duration) {
	s.clients.Go(func() {
		s.sleep(at)
		ctx, cancel := context.WithTimeout(s.ctx, patience)
		defer cancel()
		s.hold(ctx, mib, &s.large, func() { s.sleep(0.01) })
	})
}

func between(random *rand.Rand, low, high float64) float64 { return low + (high-low)*random.Float64() }

const never = 1000 * time.Hour

// medianOf gives the median of a figure over some seeds.
func medianOf(figure func(seed uint64) float64) float64 {
	figures := make([]float64, 5)
	for seed := range figures {
		figures[seed] = figure(uint64(seed))
	}
	slices.Sort(figures)
	return figures[len(figures)/2]
}

func TestWaitingServesALargeRequestAboutAsSoonAsASemaphore(t *testing.T) {
	for _, w := range []struct {
		limit      int64
		size, hold float64
		holders    int
		inStep     bool
	}{
		{256, 64, 1, 200, false}, {256, 64, 1, 400, false}, {256, 64, 10, 200, false}, {16, 12, 0.3, 16, true}, {16, 12, 5, 16, true},
		{256, 200, 1, 200, false}, {256, 128, 0.05, 300, false}, {128, 100, 3, 60, false}, {64, 32, 30, 60, false},
		{1024, 1000, 0.5, 100, false}, {32, 30, 1, 32, true}, {64, 16, 20, 64, true},
	} {
		name := fmt.Sprintf("%g of %d behind %d holds of %g s (in step: %t)", w.size, w.limit, w.holders, w.hold, w.inStep)
		wait := func(open func(*testing.T, int64) budget) float64 {
			return medianOf(func(seed uint64) float64 {
				s := play(t, open, seed, w.limit, time.Duration((20*w.hold+2)*float64(time.Second)), func(s *scene) {
					s.once(2.2*w.hold, w.size, never)
					if w.inStep {
						s.loop(w.holders, 0.02, func(*rand.Rand) { s.hold(s.ctx, 1, nil, func() { s.sleep(w.hold) }) })
						return
					}
					s.loop(w.holders, w.hold, func(r *rand.Rand) {
						s.hold(s.ctx, between(r, 0.5, 2), nil, func() { s.sleep(w.hold * between(r, 0.5, 1.5)) })
					})
				})
				require.Len(t, s.large, 1, "%s: it starved", name)
				return s.large[0].Seconds()
			})
		}
		ours, theirs := wait(deviceBudget), wait(semaphoreBudget)
		t.Logf("| %s | its wait | %.2f | %.2f |", name, theirs, ours)
		assert.LessOrEqual(t, ours, 4*theirs, name)
	}
}

func TestWaitingForWhatCannotBeServedSlowsNobody(t *testing.T) {
	quickJobs := func(hold float64, clients int, mib float64) func(*scene) {
		return func(s *scene) {
			s.clients.Go(func() { s.hold(s.ctx, 32, nil, func() { <-s.ctx.Done() }) })
			s.loop(clients, hold, func(*rand.Rand) { s.hold(s.ctx, mib, &s.small, func() { s.sleep(hold) }) })
		}
	}
	twoSteps := func(hold float64, clients int) func(*scene) {
		return func(s *scene) {
			s.loop(clients, 2*hold, func(r *rand.Rand) {
				s.hold(s.ctx, 1, nil, func() {
					s.sleep(hold * between(r, 0.5, 1.5))
					s.hold(s.ctx, 1, &s.small, func() { s.sleep(hold * between(r, 0.5, 1.5)) })
				})
			})
		}
	}
	forEver := func(mib float64) func(*scene) { return func(s *scene) { s.once(1, mib, never) } }
	fiveASecond := func(patience time.Duration) func(*scene) {
		return func(s *scene) {
			for i := range 45 {
				s.once(1+float64(i)/5, 48, patience)
			}
		}
	}
	for _, w := range []struct {
		name        string
		limit       int64
		length      time.Duration
		jobs, large func(*scene)
		least       float64
	}{
		{"48 waits for ever, with 32 of 64 held", 64, 10 * time.Second, quickJobs(0.01, 4, 0.004), forEver(48), 0.9},
		{"the same, with jobs of 4", 64, 10 * time.Second, quickJobs(0.01, 6, 4), forEver(48), 0.9},
		{"five such requests a second, for 150 ms each", 64, 10 * time.Second, quickJobs(0.01, 4, 0.004), fiveASecond(150 * time.Millisecond), 0.9},
		{"the same, with jobs of 4", 64, 10 * time.Second, quickJobs(0.01, 6, 4), fiveASecond(150 * time.Millisecond), 0.9},
		{"the same, for 60 ms each", 64, 10 * time.Second, quickJobs(0.01, 6, 4), fiveASecond(60 * time.Millisecond), 0.9},
		{"15 of 16, behind 8 holders that each need a second block", 16, 30 * time.Second, twoSteps(0.01, 8), forEver(15), 0.7},
		{"62 of 64, behind 24 such holders with holds of 0.1 s", 64, 60 * time.Second, twoSteps(0.1, 24), forEver(62), 0.7},
		{"30 of 32, behind 12 such holders with holds of 1 s", 32, 300 * time.Second, twoSteps(1, 12), forEver(30), 0.7},
	} {
		done := func(open func(*testing.T, int64) budget, large func(*scene)) float64 {
			return medianOf(func(seed uint64) float64 {
				return float64(len(play(t, open, seed, w.limit, w.length, func(s *scene) { w.jobs(s); large(s) }).small))
			})
		}
		alone := done(semaphoreBudget, func(*scene) {})
		ours := done(deviceBudget, w.large) / alone
		t.Logf("| %s | small jobs done | %.0f%% | %.0f%% |", w.name, 100*done(semaphoreBudget, w.large)/alone, 100*ours)
		assert.GreaterOrEqual(t, ours, w.least, w.name)
	}
}

func TestWaitingWhenSaturatedIsShortForSmallRequests(t *testing.T) {
	for _, w := range []struct {
		limit         int64
		clients       int
		largest, hold float64
	}{{256, 200, 64, 0.2}, {128, 100, 64, 0.05}, {1024, 400, 128, 1}, {64, 300, 8, 0.5}} {
		p99 := func(open func(*testing.T, int64) budget) (small, longestLarge float64) {
			small = medianOf(func(seed uint64) float64 {
				s := play(t, open, seed, w.limit, time.Duration(100*w.hold*float64(time.Second)), func(s *scene) {
					s.loop(w.clients, w.hold, func(r *rand.Rand) {
						var waits *[]time.Duration
						mib := w.largest * math.Exp2(between(r, -14, 0))
						if mib <= w.largest/64 {
							waits = &s.small
						} else if mib > w.largest/2 {
							waits = &s.large
						}
						s.hold(s.ctx, mib, waits, func() { s.sleep(w.hold * r.ExpFloat64()) })
					})
				})
				longestLarge = max(longestLarge, slices.Max(s.large).Seconds())
				return s.small[len(s.small)*99/100].Seconds()
			})
			return small, longestLarge
		}
		ours, ourLongest := p99(deviceBudget)
		theirs, theirLongest := p99(semaphoreBudget)
		name := fmt.Sprintf("%d clients of up to %g in %d, with holds of %g s", w.clients, w.largest, w.limit, w.hold)
		t.Logf("| %s | p99 wait of small ones; longest of large ones | %.2f; %.1f | %.2f; %.1f |", name, theirs, theirLongest, ours, ourLongest)
		assert.Less(t, ours, theirs/2, name)
	}
}
