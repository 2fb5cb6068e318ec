package arrowmem_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/arrowmem"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestArrowAllocatorKeepsArrowsContract(t *testing.T) {
	require.ErrorIs(t, ErrorOf(arrowmem.New(leaktest.Device(t, devices.Sim(GiB)))), core.ErrNotHost)
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(MiB))
	a := Must(arrowmem.New(dev)).In(t)
	a.Free(nil)
	a.Free(a.Allocate(0))

	p := a.Reallocate(100, nil)
	copy(p, Pattern(1, 100))
	for _, size := range []int{70, 90, 10, 5000, MiB / 2} {
		kept := append([]byte(nil), p[:min(len(p), size)]...)
		p = a.Reallocate(size, p)
		require.Equal(t, append(kept, make([]byte, size-len(kept))...), p)
	}
	func() {
		defer a.Free(a.Allocate(1))
		defer func() { require.ErrorIs(t, recover().(error), core.ErrOutOfMemory) }()
		a.Reallocate(MiB, p)
	}()
	require.Error(t, dev.Close(Ended()))
	a.Free(a.Reallocate(1, p)[:0])
}

func TestReallocateNeedsOnlyTheNewSize(t *testing.T) {
	a := Must(arrowmem.New(leaktest.Device(t, devices.Host(), actors.WithLimit(64*MiB)))).In(t)
	p := a.Reallocate(33*MiB, a.Allocate(32*MiB))
	require.Len(t, p, 33*MiB)
	a.Free(p)
}
