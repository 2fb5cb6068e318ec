package memory_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestSlowCallsOfTheDriverHoldUpNobodyAndTakeFewThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pinning, freeing := NewBarrier("Alloc"), NewBarrier("Free")
		pinning.Armed.Store(false)
		before := func(method string) error { return errors.Join(pinning.Hook(method), freeing.Hook(method)) }
		dev := PlainDevice(t, &Hooked{Device: devices.Sim(8 * GiB), Before: before, FreeWaits: true})
		var held []actors.Buffer
		for range 100 {
			held = append(held, Alloc(t, dev, 4*MiB))
		}
		pinning.Armed.Store(true)
		ctx, cancel := context.WithTimeout(Background, time.Second)
		defer cancel()
		require.ErrorIs(t, ErrorOf(dev.Alloc(ctx, 2*GiB)), context.DeadlineExceeded)
		Free(t, held...)
		Free(t, Alloc(t, dev, MiB))

		flushed := Async(func() error { return dev.Flush(Background) })
		synctest.Wait()
		require.Len(t, freeing.Reached, 4)
		freeing.Open()
		require.NoError(t, <-flushed)
		pinning.Open()
		synctest.Wait()
		require.Zero(t, Stats(t, dev).Reserved, "the chunk that nobody waits for has gone back")
	})
}

func TestAFreeThatFailedInTheBackgroundIsReportedAndTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failed atomic.Bool
		dev := PlainDevice(t, &Hooked{Device: devices.Sim(16 * MiB), FreeWaits: true, Before: func(method string) error {
			if method == "Free" && !failed.Swap(true) {
				return ErrInjected
			}
			return nil
		}})
		Free(t, Alloc(t, dev, 10*MiB))
		Free(t, Must(dev.Alloc(Background, 12*MiB)).In(t))
		require.ErrorIs(t, dev.Flush(Background), ErrInjected)
		require.NoError(t, dev.Flush(Background))
		require.Zero(t, Stats(t, dev).Reserved)
	})
}

func TestAddressesAreTakenAsNeededAndTheirLackIsNamed(t *testing.T) {
	host := devices.Host()
	pager := &countingPager{Pager: host.(devices.Pager)}
	dev := PlainDevice(t, struct {
		devices.Device
		devices.HostMemory
		*countingPager
	}{host, host.(devices.HostMemory), pager}, actors.WithLimit(64*MiB))
	require.EqualValues(t, 80*MiB, pager.reserved)
	for range 3 {
		defer Free(t, Alloc(t, dev, 1, actors.Growable(64*MiB)))
	}
	require.ErrorContains(t, ErrorOf(dev.TryAlloc(1, actors.Growable(64*MiB))), "run out of addresses")
}

type countingPager struct {
	devices.Pager
	reserved int
}

func (p *countingPager) Reserve(size int) (core.Block, error) {
	if p.reserved+size > 256*MiB {
		return core.Block{}, core.ErrOutOfMemory
	}
	p.reserved += size
	return p.Pager.Reserve(size)
}
