package actors_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestMinIsSetAsideAndMaxIsALimit(t *testing.T) {
	OnEachSpawned(t, 32*MiB, func(t *testing.T, dev *actors.Device) {
		tenant := Share(t, dev, "tenant", 14*MiB, 20*MiB)
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(19*MiB)), core.ErrTooLarge)
		require.ErrorIs(t, ErrorOf(tenant.Alloc(Background, 21*MiB)), core.ErrTooLarge)
		var others []actors.Buffer
		for range 18 {
			others = append(others, Alloc(t, dev, MiB))
		}
		require.ErrorContains(t, ErrorOf(dev.TryAlloc(1)), "for the Min of its shares")
		own := Alloc(t, tenant, 14*MiB)
		require.ErrorIs(t, ErrorOf(tenant.TryAlloc(MiB)), core.ErrOutOfMemory)
		require.Equal(t, core.Stats{Allocated: 14 * MiB, PeakAllocated: 14 * MiB, Reserved: 14 * MiB, PeakReserved: 14 * MiB, Limit: 20 * MiB, Buffers: 1}, Stats(t, tenant))
		Free(t, append(others, own)...)
		require.NoError(t, tenant.Close(Background))
		Free(t, Alloc(t, dev, 32*MiB))
	})
}

func TestABadBudgetChangesNothing(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(32*MiB))
	share, claim, held := Share(t, dev, "taken", 8*MiB, 16*MiB), Claim(t, dev, 4*MiB), Alloc(t, dev, 16*MiB)
	open := func(in *actors.Device, cfg actors.ShareConfig) error { return ErrorOf(in.Share(cfg)) }
	for want, errs := range map[error][]error{
		core.ErrInvalid: {
			open(dev, actors.ShareConfig{Min: -1}), open(dev, actors.ShareConfig{Min: 2, Max: 1}), open(dev, actors.ShareConfig{Name: "taken", Min: 1}),
			open(claim, actors.ShareConfig{}), ErrorOf(claim.Claim(1)), ErrorOf(dev.Claim(-1)), ErrorOf(dev.Claim(1, actors.AlignedTo(3))),
			dev.SetLimit(Background, 10*MiB), dev.SetLimit(Background, 1), share.SetLimit(Background, MiB), claim.SetLimit(Background, 5*MiB),
		},
		core.ErrTooLarge: {
			open(dev, actors.ShareConfig{Min: 25 * MiB}), ErrorOf(dev.Claim(25 * MiB)), ErrorOf(share.Claim(17 * MiB)), share.SetLimit(Background, 17*MiB),
			ErrorOf(pool.Spawn(Background, claim, pool.Config{Size: MiB, Max: 5})), ErrorOf(pool.Spawn(Background, share, pool.Config{Size: 17 * MiB, Max: 1})),
		},
		core.ErrOutOfMemory: {open(dev, actors.ShareConfig{Min: 9 * MiB})},
	} {
		for i, err := range errs {
			require.ErrorIs(t, err, want, "call %d", i)
		}
	}
	Free(t, Alloc(t, dev, 8*MiB), Alloc(t, share, 8*MiB), held)
}

// eagerClients keeps n requests going until ctx ends, and counts the grants.
func eagerClients(ctx context.Context, all *sync.WaitGroup, dev *actors.Device, n int, grants *atomic.Int64) {
	for i := range n {
		all.Go(func() {
			for {
				b, err := dev.Alloc(ctx, 2*MiB)
				if err != nil {
					return
				}
				grants.Add(1)
				time.Sleep(time.Duration(90+i%21) * time.Millisecond)
				_ = b.Free() // the leak check would tell
			}
		})
	}
}

func TestSharesGetTheSameHoweverManyClientsTheyHave(t *testing.T) {
	OnFakeClock(t, 128*MiB, func(t *testing.T, dev *actors.Device) {
		ctx, cancel := context.WithTimeout(Background, 5*time.Second)
		defer cancel()
		var all sync.WaitGroup
		var many, few atomic.Int64
		eagerClients(ctx, &all, Share(t, dev, "", 0, 0), 600, &many)
		eagerClients(ctx, &all, Share(t, dev, "", 0, 0), 60, &few)
		all.Wait()
		t.Log(many.Load(), few.Load())
		require.InEpsilon(t, many.Load(), few.Load(), 0.1)
	}, actors.WithChecks(nil))
}

func TestAShareAtItsMaxDelaysNoOther(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		full, other := Share(t, dev, "", 0, 16*MiB), Share(t, dev, "", 0, 0)
		held := Alloc(t, full, 16*MiB)
		waiter := full.AllocFuture(Background, 16*MiB, actors.Priority(9))
		Free(t, Granted(t, other.AllocFuture(Background, 20*MiB)), Granted(t, dev.AllocFuture(Background, 20*MiB)))
		require.Len(t, Must(full.Waiting(Background)).In(t), 1)
		require.Empty(t, Must(other.Waiting(Background)).In(t))
		Free(t, held)
		Free(t, Granted(t, waiter))
	})
}

func TestClosingAShareClosesWhatIsInsideAndSaysWhoseEachLeakIs(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(64*MiB))
	share := Share(t, dev, "tenant", 0, 0)
	claim := Claim(t, share, 8*MiB, actors.Tagged("job"))
	p, stream := SpawnPool(t, claim, pool.Config{Size: MiB, Keep: 2}), NewStream(t, claim)
	inShare, inClaim, inPool, outside := Alloc(t, share, 1), Alloc(t, claim, 2), Request(t, p), Alloc(t, dev, 3)
	require.ErrorIs(t, ErrorOf(share.Buffer(outside.Handle())), core.ErrFreed)
	require.Equal(t, inPool, Must(share.Buffer(inPool.Handle())).In(t))

	leaked, _ := errors.AsType[*actors.LeakError](share.Close(Ended()))
	job := claim.PID().Id
	require.Equal(t, []string{"tenant", job, job}, []string{leaked.Leaks[0].Budget, leaked.Leaks[1].Budget, leaked.Leaks[2].Budget})
	require.ErrorContains(t, leaked, `tagged "job", in "tenant/claim-`)
	require.ErrorIs(t, ErrorOf(claim.TryAlloc(1)), core.ErrClosed)
	require.ErrorIs(t, ErrorOf(share.Claim(1)), core.ErrClosed)

	Free(t, inShare, inClaim, inPool, outside)
	require.NoError(t, share.Close(Background))
	Eventually(t, "the stream's end", func() bool { return errors.Is(ErrorOf(stream.Fence()), core.ErrClosed) })
	Share(t, dev, "tenant", 0, 0)
}

func TestSetLimitWaitsUntilTheLimitHolds(t *testing.T) {
	OnEachSpawned(t, 32*MiB, func(t *testing.T, dev *actors.Device) {
		for _, budget := range []*actors.Device{Share(t, dev, "", 0, 0), dev} {
			first, second := Alloc(t, budget, 8*MiB), Alloc(t, budget, 16*MiB)
			require.ErrorIs(t, SetLimitUntilItWaits(budget, 8*MiB), context.DeadlineExceeded)
			Free(t, Alloc(t, budget, 8*MiB))

			needs := make(chan int64, 1000)
			stop := budget.OnPressure(func(need int64) { needs <- need })
			lowered := Async(func() error { return budget.SetLimit(Background, 8*MiB) })
			require.EqualValues(t, 16*MiB, Receive(t, needs))
			stop()
			require.ErrorIs(t, ErrorOf(budget.TryAlloc(1)), core.ErrOutOfMemory)
			Free(t, second)
			require.NoError(t, Receive(t, lowered))
			require.Equal(t, []int64{8 * MiB, 8 * MiB}, []int64{Stats(t, budget).Limit, Stats(t, budget).Reserved})

			waiter := budget.AllocFuture(Background, 8*MiB)
			require.NoError(t, budget.SetLimit(Background, 32*MiB))
			Free(t, Must(waiter.Result()).In(t), first)
			require.NoError(t, dev.Flush(Background))
		}
	})
}

func TestAShareCannotWasteThePagesOfAnothersMin(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		wasteful, other := Share(t, dev, "", 8*MiB, 8*MiB), Share(t, dev, "", 32*MiB, 0)
		for range 64 { // each takes a page
			if b, err := wasteful.TryAlloc(4*KiB, actors.Growable(4*MiB)); err == nil {
				defer Free(t, b)
			}
		}
		Free(t, Alloc(t, other, 28*MiB))
	})
}
