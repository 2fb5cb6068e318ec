package tests

import (
	"context"
	"errors"
	"flag"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/owners"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

var (
	soak       = flag.Duration("soak", 0, "run the stress test this long, and check that memory stays flat")
	stressSeed = flag.Uint64("seed", 1, "the stress test's first seed")
)

const stressWorkers, stressPoolSize = 64, 1000

func TestStress(t *testing.T) {
	system, start := QuietSystem(), time.Now()
	var calls int64
	var settledHeap, settledResident int
	for round := uint64(0); !t.Failed() && (round < 18 || time.Since(start) < *soak); round++ {
		steps := 100
		if *soak > 0 {
			steps = 2000
		}
		calls += stressRound(t, system, *stressSeed+round, steps)
		if *soak > 0 && settledHeap == 0 && time.Since(start) > *soak/10 {
			settledHeap, settledResident = memoryInUse(t)
		}
	}
	t.Logf("%d calls and messages in %v", calls, time.Since(start))
	if *soak > 0 {
		heap, resident := memoryInUse(t)
		t.Logf("after a tenth and at the end: heap %d and %d KiB, resident %d and %d KiB", settledHeap/KiB, heap/KiB, settledResident/KiB, resident/KiB)
		require.Less(t, heap, settledHeap+8*MiB)
		require.Less(t, resident, settledResident+16*MiB)
	}
}

func memoryInUse(t *testing.T) (heap, resident int) {
	runtime.GC() // sync.Pool lets go at the second
	debug.FreeOSMemory()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc), ResidentBytes(t)
}

// A world is the actors of one round.
type world struct {
	t         *testing.T
	seed      uint64
	flaky     atomic.Bool
	dev, host *actors.Device
	pool      *pool.Pool
	queue     *pool.Queue
	stream    *actors.Stream // nil on most devices
	share     *actors.Device // nil in the rounds without budgets, in which the device may lease
	cache     chan holding
	doors     map[string]actor.Process
	calls     atomic.Int64
	adopted   atomic.Int64 // and not yet released
}

func (w *world) misbehave(method string) error {
	switch n := rand.IntN(map[bool]int{true: 2000, false: 20}[method == "ReadAt" || method == "WriteAt"]); {
	case !w.flaky.Load() || n > 1 || method == "Close":
		return nil
	case n == 0:
		return ErrInjected
	}
	panic(ErrInjected)
}

func stressRound(t *testing.T, system *actor.ActorSystem, seed uint64, steps int) int64 {
	w := &world{t: t, seed: seed, cache: make(chan holding, 32), doors: map[string]actor.Process{}}
	d := []func() devices.Device{
		func() devices.Device { return devices.Heap() },
		func() devices.Device { return devices.Sim(GiB) },
		func() devices.Device { return devices.Host() },
		func() devices.Device { return HookPager(devices.Sim(GiB), w.misbehave) },
		func() devices.Device { return &Hooked{Device: devices.Heap(), Before: w.misbehave, FreeWaits: true} },
		func() devices.Device { return devices.Sim(GiB) },
	}[seed%6]()
	opts := []actors.Option{actors.WithLimit(2 * MiB), actors.WithIdleRelease(time.Millisecond)}
	if seed/6%2 == 1 {
		opts[0] = actors.WithLimit(8 * MiB) // the share needs a page or chunk of its own
	}
	if seed%24 >= 12 {
		opts[0] = actors.WithLimit(16 * MiB) // a device leases only while it is under half full
	}
	if seed%18 == 2 || seed%18 == 8 {
		opts = append(opts, actors.WithChecks(func(err error) { t.Errorf("seed %d: %v", seed, err) }))
	}
	w.dev = Must(actors.SpawnDevice(system, d, opts...)).In(t)
	w.host = Must(actors.SpawnDevice(system, devices.Heap(), actors.WithLimit(MiB))).In(t)
	w.pool = SpawnPool(t, w.dev, pool.Config{Size: stressPoolSize, Keep: 8, Max: 64})
	w.queue = Must(pool.SpawnQueue(Background, w.host, pool.QueueConfig{Size: 64, Keep: 8})).In(t)
	w.stream, _ = w.dev.NewStream()
	if seed/6%2 == 1 {
		w.share = Must(w.dev.Share(actors.ShareConfig{Min: 64 * KiB, Max: MiB})).In(t)
		w.dev.OnPressure(w.evict)
	}
	// A process still answers after its actor has stopped, where its PID would give a dead letter.
	for _, pid := range []*actor.PID{w.dev.PID(), w.host.PID(), w.pool.PID(), w.queue.PID()} {
		w.doors[pid.Id], _ = system.ProcessRegistry.Get(pid)
	}
	_, isHooked := map[uint64]bool{3: true, 4: true}[seed%6]
	w.flaky.Store(isHooked)

	var group sync.WaitGroup
	workers := make([]*worker, stressWorkers)
	for i := range workers {
		me := &worker{world: w, random: rand.New(rand.NewPCG(seed, uint64(i))), answers: make(inbox, 16)}
		me.pid, _ = system.ProcessRegistry.Add(me.answers, owners.UniqueName(system, "worker"))
		workers[i] = me
		group.Go(func() { me.run(steps, i < 4) })
	}
	group.Wait()
	w.evict(math.MaxInt64)

	for p, err := w.queue.TryNext(); err == nil; p, err = w.queue.TryNext() {
		assert.NoError(t, p.MarkRead())
	}
	ctx, cancel := context.WithTimeout(Background, Patience)
	defer cancel()
	for _, dev := range []*actors.Device{w.dev, w.host} {
		if err := dev.Close(ctx); !isHooked || !errors.Is(err, core.ErrDevice) {
			assert.NoError(t, err, "seed %d", seed)
		}
		s := Stats(t, dev)
		assert.True(t, s.Reserved == 0 && s.Allocated == 0 && s.Waiters == 0 && s.PeakReserved <= s.Limit, "seed %d: %+v", seed, s)
	}
	assert.Zero(t, w.adopted.Load(), "seed %d: each adopted slice is released once", seed)
	for _, me := range workers {
		assert.Empty(t, me.answers, "seed %d: a request was answered twice", seed)
		system.ProcessRegistry.Remove(me.pid)
	}
	return w.calls.Load()
}

// inbox is a process that keeps what it is sent.
type inbox chan Answer

func (in inbox) SendUserMessage(_ *actor.PID, message any) { in <- message.(Answer) }
func (inbox) SendSystemMessage(*actor.PID, any)            {}
func (inbox) Stop(*actor.PID)                              {}
