package actors_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestBufferAtGivesTheRequestsOwnHandle(t *testing.T) {
	system := QuietSystem()
	dev := leaktest.DeviceOn(t, system, devices.Host())
	share, other := Share(t, dev, "", 0, 64*MiB), Share(t, dev, "", 0, MiB)
	requireFound := func(b actors.Buffer) (addr uintptr) {
		t.Helper()
		addr = Must(b.Addr()).In(t)
		require.Equal(t, b, Must(dev.BufferAt(addr)).In(t))
		require.Equal(t, b, Must(share.BufferAt(addr)).In(t))
		require.ErrorIs(t, ErrorOf(other.BufferAt(addr)), core.ErrFreed)
		require.ErrorIs(t, ErrorOf(dev.BufferAt(addr+1)), core.ErrFreed)
		return addr
	}
	require.ErrorIs(t, ErrorOf(dev.BufferAt(0)), core.ErrFreed)

	b := Alloc(t, share, 100, actors.AlignedTo(4096))
	requireFound(b)
	b = Must(b.Resize(Background, 8*MiB)).In(t)
	requireFound(b)
	b = Must(b.Give(NewProbe(system).Pid)).In(t)
	second := Must(b.Retain()).In(t)
	addr := requireFound(b)
	Free(t, b)
	third := Must(second.Retain()).In(t)
	require.ErrorIs(t, ErrorOf(dev.BufferAt(addr)), core.ErrFreed, "a second Free by pointer must not take another's handle")
	Free(t, second, third)

	lazy := Must(share.Lazy(MiB)).In(t)
	require.ErrorIs(t, ErrorOf(dev.BufferAt(addr)), core.ErrFreed)
	requireFound(lazy)
	pooled := Request(t, SpawnPool(t, share, pool.Config{Size: 64, Keep: 2}))
	addr = requireFound(pooled)
	Free(t, lazy, pooled)
	require.ErrorIs(t, ErrorOf(dev.BufferAt(addr)), core.ErrFreed)
}

func TestBufferAtFollowsAResizeInPlaceUnderTheChecks(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	b := Alloc(t, dev, 100)
	for _, size := range []int{100, 200_000, 50} {
		b = Must(b.Resize(Background, size)).In(t)
		require.Equal(t, b, Must(dev.BufferAt(Must(b.Addr()).In(t))).In(t))
	}
	Free(t, b)
}

func TestAdoptingABuffersBytesDoesNotHideItFromBufferAt(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	b := Alloc(t, dev, 100)
	adopted := Must(dev.Adopt(Must(b.Bytes()).In(t), nil)).In(t)
	require.Equal(t, b, Must(dev.BufferAt(Must(b.Addr()).In(t))).In(t))
	Free(t, adopted, b)
}

func TestManyGoroutinesFreeByPointer(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	var group sync.WaitGroup
	for worker := range 8 {
		group.Go(func() {
			for i := range 5000 {
				b := Alloc(t, dev, 1000+i%7*worker)
				if i%1500 < 100 { // the others let leases begin, and the index go out of date
					found, err := dev.BufferAt(Must(b.Addr()).In(t))
					assert.NoError(t, err)
					assert.Equal(t, b, found)
				}
				assert.NoError(t, b.Free())
			}
		})
	}
	group.Wait()
}
