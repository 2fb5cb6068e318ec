package arrowmem_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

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
	require.ErrorIs(t, panicOf(func() { a.Reallocate(2*MiB, p) }), core.ErrTooLarge)
	require.Error(t, dev.Close(Ended()))
	a.Free(a.Reallocate(1, p)[:0])
}

func TestReallocateNeedsOnlyTheNewSize(t *testing.T) {
	a := Must(arrowmem.New(leaktest.Device(t, devices.Host(), actors.WithLimit(64*MiB)))).In(t)
	p := a.Reallocate(33*MiB, a.Allocate(32*MiB))
	require.Len(t, p, 33*MiB)
	a.Free(p)
}

func panicOf(call func()) (err error) {
	defer func() { err, _ = recover().(error) }()
	call()
	return nil
}

func TestNewWaitsTenSecondsForRoom(t *testing.T) {
	for name, grow := range map[string]func(a *arrowmem.Allocator, size int, p []byte) []byte{
		"Reallocate": (*arrowmem.Allocator).Reallocate,
		"Allocate": func(a *arrowmem.Allocator, size int, p []byte) []byte {
			grown := a.Allocate(size)
			copy(grown, p)
			a.Free(p)
			return grown
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := Must(arrowmem.New(leaktest.Device(t, devices.Host(), actors.WithLimit(8*MiB)))).In(t)
				p, other, start := a.Allocate(MiB), a.Allocate(6*MiB), time.Now()
				p[0] = 7
				require.ErrorIs(t, panicOf(func() { grow(a, 9*MiB, p) }), core.ErrTooLarge)
				require.Zero(t, time.Since(start))
				require.ErrorIs(t, panicOf(func() { grow(a, 4*MiB, p) }), core.ErrOutOfMemory)
				require.Equal(t, 10*time.Second, time.Since(start))

				time.AfterFunc(9*time.Second, func() { a.Free(other) })
				p = grow(a, 4*MiB, p)
				require.Equal(t, 19*time.Second, time.Since(start))
				require.EqualValues(t, 7, p[0])
				a.Free(p)
			})
		})
	}
}

func TestARequestThatFindsRoomMakesNoTimer(t *testing.T) {
	a := Must(arrowmem.New(PlainDevice(t, devices.Host()))).In(t)
	RequireNoHeapAllocation(t, func() { a.Free(a.Allocate(100)) })
}

func TestZeroValuesAndNilArgumentsAreInvalid(t *testing.T) {
	var noContext context.Context
	for _, dev := range []*actors.Device{nil, new(actors.Device)} {
		require.ErrorIs(t, ErrorOf(arrowmem.New(dev)), core.ErrInvalid)
		require.ErrorIs(t, ErrorOf(arrowmem.NewWaiting(Background, dev)), core.ErrInvalid)
	}
	require.ErrorIs(t, ErrorOf(arrowmem.NewWaiting(noContext, leaktest.Device(t, devices.Host()))), core.ErrInvalid)
	for _, a := range []*arrowmem.Allocator{nil, {}} {
		require.ErrorIs(t, panicOf(func() { a.Allocate(1) }), core.ErrInvalid)
		require.ErrorIs(t, panicOf(func() { a.Reallocate(1, nil) }), core.ErrInvalid)
		a.Free(make([]byte, 1))
	}
}
