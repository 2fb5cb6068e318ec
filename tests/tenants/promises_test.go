package tenants

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/shell"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// This file checks the promises of shares and claims, in worlds that have every feature at once. docs/tenants.md and docs/service.md state them.

var (
	tenantJobs = flag.Int("jobs", 1200, "how many jobs the property test runs")
	firstSeed  = flag.Uint64("seed", 1, "the seed of its first world")
)

const (
	mostWaitersInAShare = 64
	// A job that has not ended after this much scripted time never will.
	jobPatience = 10 * time.Minute
)

type sharePlan struct {
	parent   int
	min, max int64
}

// A worldPlan is all that happens in one world.
type worldPlan struct {
	seed   uint64
	kind   string
	limit  int64
	grain  int64       // the size of a page or chunk
	shares []sharePlan // the first stands for the device
	jobs   []tenantJob
	// For a while the limit is lowered to this, and a late share asks for this Min.
	lowered, lateMin int64
}

func drawWorld(seed uint64) worldPlan {
	random := rand.New(rand.NewPCG(seed, 1))
	p := []worldPlan{
		{kind: "host", grain: 4 * KiB, limit: int64(between(random, 1, 32)) * MiB},
		{kind: "sim", grain: 2 * MiB, limit: int64(between(random, 8, 128)) * 2 * MiB},
		{kind: "heap", grain: 4 * MiB, limit: int64(between(random, 4, 32)) * MiB},
	}[seed%3]
	p.seed, p.shares = seed, []sharePlan{{max: p.limit}}
	p.lowered, p.lateMin = p.limit-random.Int64N(p.limit/2), random.Int64N(p.limit/4)
	for range random.IntN(6) {
		share := sharePlan{parent: random.IntN(len(p.shares))}
		share.max = int64(between(random, int(p.shares[share.parent].max/4), int(p.shares[share.parent].max)))
		share.min = random.Int64N(2) * random.Int64N(share.max/6)
		p.shares = append(p.shares, share)
	}
	for range 5 + random.IntN(45) {
		p.jobs = append(p.jobs, p.drawJob(random))
	}
	return p
}

func (p *worldPlan) drawJob(random *rand.Rand) tenantJob {
	j := tenantJob{style: jobStyle(random.IntN(int(jobStyles))), seed: random.Uint64(), share: random.IntN(len(p.shares)), count: between(random, 1, 40)}
	most := int(p.shares[j.share].max) * 3 / 4
	j.size, j.starts = between(random, most/256, most)/j.count+1, time.Duration(random.IntN(100))*time.Millisecond
	switch {
	case j.style == streamJob && p.kind != "sim", j.style == queueJob && p.kind == "sim":
		j.style = steadyJob
	case j.style == spoolJob:
		j.size = min(j.size, mostSpooled)
	case j.style == resizeJob:
		j.count = min(j.count, 4)
	}
	if random.IntN(8) == 0 {
		j.cutShort, j.byOwner = time.Duration(1+random.IntN(100))*time.Millisecond, random.IntN(2) == 0
	}
	return j
}

// A world is a device with its shares, in scripted time.
type world struct {
	worldPlan
	t       *testing.T
	budgets []*actors.Device // as the plan's shares; nil for one that was refused
	// kept is a share that only asks for its Min, and flooded one with more waiters than it may have.
	kept, flooded *actors.Device
	keptInUse     atomic.Bool
	begun         sync.Map // of begunClaim, by name
	waitedLong    atomic.Bool
}

type begunClaim struct {
	share int
	at    time.Time
}

func (p *worldPlan) keptMin() int64 { return p.limit / 16 }

func newWorld(t *testing.T, p worldPlan) *world {
	device := map[string]func() devices.Device{
		"host": func() devices.Device { return devices.Host() },
		"sim":  func() devices.Device { return devices.Sim(GiB) },
		"heap": func() devices.Device { return devices.Heap() },
	}[p.kind]()
	dev := Must(actors.SpawnDevice(nil, device, actors.WithLimit(p.limit), actors.WithMaxWaiters(mostWaitersInAShare))).In(t)
	w := &world{worldPlan: p, t: t, budgets: []*actors.Device{dev}}
	w.kept, w.flooded = Share(t, dev, "", p.keptMin(), p.keptMin()), Share(t, dev, "", 0, KiB)
	for _, s := range p.shares[1:] {
		share, _ := w.budgets[s.parent].Share(actors.ShareConfig{Min: s.min, Max: s.max}) // the Mins may not fit together
		w.budgets = append(w.budgets, share)
	}
	return w
}

func (w *world) close() {
	ctx, cancel := context.WithTimeout(Background, jobPatience)
	defer cancel()
	assert.NoError(w.t, w.budgets[0].Close(ctx), "world %d", w.seed)
}

func inTurn[T any](dev *actors.Device, question func(*shell.Budget) T) (answer T) {
	backend, _ := (*shell.Front)(dev).Backend()
	_ = backend.(interface{ Local() *shell.Scope }).Local().Do(func(b *shell.Budget) error {
		answer = question(b)
		return nil
	})
	return answer
}

// check follows each step of each job.
func (w *world) check() {
	t := w.t
	assert.NoError(t, inTurn(w.budgets[0], func(b *shell.Budget) error { return b.State.Waiters.Check() }), "world %d", w.seed)
	if w.keptInUse.CompareAndSwap(false, true) {
		ctx, cancel := context.WithTimeout(Background, time.Nanosecond)
		defer cancel()
		if b, err := w.kept.Alloc(ctx, int(w.keptMin()), actors.Uninitialized()); err == nil {
			assert.NoError(t, b.Free())
		} else {
			assert.ErrorContains(t, err, "stream work still uses", "world %d: a share cannot get its Min", w.seed)
		}
		w.keptInUse.Store(false)
	}
	for i, share := range w.budgets {
		if share != nil {
			footprint := inTurn(share, func(b *shell.Budget) int64 { return b.Figures().Footprint })
			assert.LessOrEqual(t, footprint, min(2*w.shares[i].max+4*w.grain, w.limit), "world %d: share %d keeps too much", w.seed, i)
		}
	}
}

// checkPrecedence follows a claim's first grant. No claim of its share that had begun may still wait for room.
func (w *world) checkPrecedence(share int) {
	for s := share; s != 0; s = w.shares[s].parent {
		if w.shares[s].min > 0 {
			return // a Min is its share's, whoever waits
		}
	}
	waiters, _ := w.budgets[share].Waiting(Background)
	for _, waiter := range waiters {
		assert.NotEmpty(w.t, waiter.Reason, "world %d", w.seed)
		claim, isBegun := w.begun.Load(waiter.Budget)
		if !isBegun || strings.Contains(waiter.Reason, "stream") || strings.Contains(waiter.Reason, "on its way") {
			continue
		}
		if claim := claim.(begunClaim); claim.share == share && waiter.Since.After(claim.at) && !w.waitedLong.Load() && time.Since(waiter.Since) > 0 {
			w.t.Errorf("world %d: a claim began while %+v waited", w.seed, waiter)
		}
	}
}

// runJob gives the error of a job, or nil if it finished or was cut short.
func (w *world) runJob(j tenantJob) error {
	share := w.budgets[j.share]
	if share == nil {
		return nil
	}
	time.Sleep(j.starts)
	ctx, cancel := context.WithTimeout(Background, jobPatience)
	defer cancel()
	var defaults []actors.AllocOption
	var wasCut atomic.Bool
	if cut := func() { cancel() }; j.cutShort > 0 {
		if j.byOwner {
			owner := share.System().Root.Spawn(actor.PropsFromFunc(func(actor.Context) {}))
			cut, defaults = sync.OnceFunc(func() { share.System().Root.Stop(owner) }), append(defaults, actors.OwnedBy(owner))
			defer cut()
		}
		defer time.AfterFunc(j.cutShort, func() { wasCut.Store(true); cut() }).Stop()
	}
	r, steps := &jobRun{tenantJob: j, ctx: ctx}, 0
	r.step = func(take func() error) error {
		defer time.AfterFunc(4*time.Second, func() { w.waitedLong.Store(true) }).Stop() // then latecomers may begin
		err := take()
		if steps++; err == nil && steps == 1 && j.style <= declaredJob {
			w.checkPrecedence(j.share)
			w.begun.Store(r.claim.PID().Id, begunClaim{j.share, time.Now()})
		}
		w.check()
		return err
	}
	if err := r.run(share, defaults...); !wasCut.Load() {
		return err
	}
	return nil
}

// disturb starts all that goes on beside the jobs, until ctx ends.
func (w *world) disturb(ctx context.Context, all *sync.WaitGroup) {
	dev, random := w.budgets[0], rand.New(rand.NewPCG(w.seed, 2))
	pause := func() time.Duration { return time.Duration(random.IntN(150)) * time.Millisecond }
	maybe := func(do func(hold time.Duration)) {
		if starts, hold := pause(), pause(); random.IntN(2) == 0 {
			all.Go(func() {
				time.Sleep(starts)
				do(hold)
			})
		}
	}
	maybe(func(hold time.Duration) {
		if dev.SetLimit(ctx, w.lowered) == nil {
			time.Sleep(hold)
			assert.NoError(w.t, dev.SetLimit(Background, w.limit))
		}
	})
	maybe(func(hold time.Duration) {
		if late, err := dev.Share(actors.ShareConfig{Min: w.lateMin}); err == nil {
			time.Sleep(hold)
			assert.NoError(w.t, late.Close(Background))
		}
	})
	maybe(func(time.Duration) { w.flood(ctx) })
	for i, budget := range w.budgets {
		size := between(random, 1, int(w.shares[i].max/3))
		maybe(func(hold time.Duration) {
			if b, err := budget.Alloc(ctx, size, actors.Uninitialized()); err == nil {
				time.Sleep(hold)
				assert.NoError(w.t, b.Free())
			}
		})
		if random.IntN(2) == 0 {
			maybe(func(time.Duration) { w.cache(ctx, budget, int(w.shares[i].max/24)) })
		}
	}
}

func (w *world) flood(ctx context.Context) {
	held, err := w.flooded.Alloc(ctx, KiB)
	if err != nil {
		return
	}
	var futures []*actors.Future
	for range mostWaitersInAShare + 1 {
		futures = append(futures, w.flooded.AllocFuture(Background, KiB))
	}
	assert.ErrorContains(w.t, ErrorOf(futures[mostWaitersInAShare].Result()), "the most allowed", "world %d", w.seed)
	select {
	case <-ctx.Done():
	case <-time.After(time.Minute): // a job that barely fits needs this page too
	}
	for _, f := range futures {
		f.Cancel()
	}
	assert.NoError(w.t, held.Free())
}

// cache fills what is spare, and gives up what it is asked for.
func (w *world) cache(ctx context.Context, in *actors.Device, size int) {
	entries := make(chan actors.Buffer, 64)
	evict := func(need int64) {
		for ; need > 0; need -= int64(size) {
			select {
			case entry := <-entries:
				assert.NoError(w.t, entry.Free())
			default:
				return
			}
		}
	}
	defer evict(w.limit)
	defer in.OnPressure(func(need int64) {
		assert.True(w.t, need > 0 && need <= 2*w.limit, "world %d: pressure asks for %d of %d", w.seed, need, w.limit)
		evict(need)
	})()
	for entry, err := in.TryAlloc(size, actors.IfSpare(), actors.Uninitialized()); err == nil; entry, err = in.TryAlloc(size, actors.IfSpare(), actors.Uninitialized()) {
		entries <- entry
	}
	<-ctx.Done()
}

// inBubble makes the world, on a goroutine of its own so that a failure ends no other world.
func (p worldPlan) inBubble(t *testing.T, use func(*world)) {
	var bubble sync.WaitGroup
	bubble.Go(func() {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, p)
			defer w.close()
			use(w)
		})
	})
	bubble.Wait()
}

// run gives the error of each job.
func (p worldPlan) run(t *testing.T) []error {
	errs := make([]error, len(p.jobs))
	p.inBubble(t, func(w *world) {
		ctx, stop := context.WithCancel(Background)
		var jobs, others sync.WaitGroup
		w.disturb(ctx, &others)
		for i, j := range p.jobs {
			jobs.Go(func() { errs[i] = w.runJob(j) })
		}
		jobs.Wait()
		stop()
		others.Wait()
	})
	return errs
}

// finishesAlone runs a job with no other, under the least limit and the most Min that its world has at any time.
func (p worldPlan) finishesAlone(t *testing.T, j tenantJob) (finishes bool) {
	p.inBubble(t, func(w *world) {
		j.cutShort = 0
		finishes = w.budgets[0].SetLimit(Background, p.lowered) == nil && ErrorOf(w.budgets[0].Share(actors.ShareConfig{Min: p.lateMin})) == nil && w.runJob(j) == nil
	})
	return finishes
}

// A tally counts how jobs have ended.
type tally struct {
	ran, failed                   [jobStyles]int
	all, impossible, refusedMoves int
}

// runWorld fails the test for each job that was promised to finish, and did not.
func (n *tally) runWorld(t *testing.T, seed uint64) {
	p := drawWorld(seed)
	for i, err := range p.run(t) {
		j := p.jobs[i]
		n.all++
		n.ran[j.style]++
		switch {
		case err == nil:
		case !errors.Is(err, core.ErrOutOfMemory) && !errors.Is(err, core.ErrTooLarge):
			t.Errorf("world %d on %s, %+v: %v", seed, p.kind, j, err)
		case !p.finishesAlone(t, j):
			n.impossible++
		case j.style == resizeJob && strings.Contains(err.Error(), "must move"):
			n.refusedMoves++
		default:
			n.failed[j.style]++
			if j.style.isForeseeable() || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("world %d on %s, %+v: %v", seed, p.kind, j, err)
			}
		}
	}
}

func TestClaimsFinishAndTenantsCostOnlyThemselves(t *testing.T) {
	var n tally
	for seed := *firstSeed; n.all < *tenantJobs; seed++ {
		n.runWorld(t, seed)
	}
	var rates strings.Builder
	for style := range jobStyles {
		fmt.Fprintf(&rates, " %v %d of %d;", style, n.failed[style], n.ran[style])
	}
	t.Logf("of %d jobs, %d could not finish alone, and %d were refused a move; these failed:%s", n.all, n.impossible, n.refusedMoves, &rates)
	require.Less(t, n.impossible, n.all/4, "the worlds test too little")
}

// A soak meets each of these about once in ten thousand worlds.
func TestClaimsFinishInRareWorlds(t *testing.T) {
	for name, seed := range map[string]uint64{
		"a begun claim waits for stream work":            178,
		"wasteful blocks fit only in a row":              2371,
		"a block costs more than is safe":                6115,
		"an aligned block does not fit the gap":          7952,
		"a chunk has room to spare":                      9503,
		"only one steady claim can use the last room":    9914,
		"a request that waits is the first to waste":     11630,
		"one claim lacks bytes, and another lacks pages": 13492,
	} {
		t.Run(name, func(t *testing.T) { new(tally).runWorld(t, seed) })
	}
}
