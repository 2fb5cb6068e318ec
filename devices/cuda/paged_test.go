package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
)

const page = 2 * MiB

func TestACardThatRefusesAnyCallForPagesGetsChunks(t *testing.T) {
	driver := cudatest.Fake(t)
	isPaged := func(opts ...cuda.Option) bool {
		card := Must(cuda.Open(0, append(opts, cuda.WithLibrary(driver.Path))...)).In(t)
		dev := Must(actors.SpawnDevice(nil, card)).In(t)
		Free(t, Alloc(t, dev, MiB, actors.Zeroed()))
		require.NoError(t, dev.Close(Background))
		driver.RequireClean()
		driver.Heal()
		_, paged := card.(devices.Pager)
		return paged
	}
	for _, function := range []string{
		"cuDeviceGetAttribute", "cuMemGetAllocationGranularity", "cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess",
	} {
		for _, code := range []int{1, 800, 801} {
			driver.Refuse(code, function)
			require.False(t, isPaged(), "%s gives %d", function, code)
		}
		driver.Answer(function, 999, 0, 1)
		require.True(t, isPaged(), "%s fails once", function)
		driver.Answer(function, 700, 0, 1) // any call of it would fail the context
		require.False(t, isPaged(cuda.WithoutPaging()))
	}
	driver.Answer("cuMemCreate", 2, 0, 1)
	require.True(t, isPaged(), "the card is full when it is opened")
}

func TestNotReadyWhileGettingMemoryIsOutOfMemory(t *testing.T) {
	driver := cudatest.Fake(t)
	paged, pinned := PlainDevice(t, driver.Open(0)), PlainDevice(t, driver.Pinned())
	plain := PlainDevice(t, Must(cuda.Open(0, cuda.WithLibrary(driver.Path), cuda.WithoutPaging())).In(t))
	for function, dev := range map[string]*actors.Device{
		"cuMemCreate": paged, "cuMemMap": paged, "cuMemSetAccess": paged, "cuMemAlloc_v2": plain, "cuMemHostAlloc": pinned,
	} {
		driver.Refuse(600, function)
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(2*page)), core.ErrOutOfMemory, function)
		waiter := dev.AllocFuture(Background, 2*page)
		driver.Heal()
		Free(t, Must(waiter.Result()).In(t))
		require.NoError(t, dev.Flush(Background))
	}
}

type movingCard interface {
	devices.Device
	devices.Pager
	Move(to uintptr, from core.Block) (moved bool, err error)
}

// moveThreePages moves them after inject, and checks what core.Paged relies on, whichever way the move ends.
func moveThreePages(t *testing.T, driver *cudatest.Driver, inject func()) (moved bool, err error) {
	card := driver.Open(0).(movingCard)
	region := Must(card.Reserve(6 * page)).In(t)
	from, to := core.Block{Addr: region.Addr, Size: 3 * page}, core.Block{Addr: region.Addr + 3*page, Size: 3 * page}
	require.NoError(t, card.Commit(from))
	created := driver.Call("fakeCreatedMiB")

	inject()
	moved, err = card.Move(to.Addr, from)
	driver.Heal()
	switch {
	case err != nil:
		require.False(t, moved)
		require.NoError(t, card.(devices.Zeroer).Zero(from.Addr, 1))
		require.NoError(t, card.Decommit(from))
		require.NoError(t, card.Commit(to))
	case moved:
		require.Equal(t, created, driver.Call("fakeCreatedMiB"))
	default:
		require.NoError(t, card.Commit(to))
	}
	require.Equal(t, 6, driver.Call("fakeUsedMiB", 0))
	require.NoError(t, card.Commit(from))
	for addr := region.Addr; addr < region.Addr+6*page; addr += page {
		require.NoError(t, card.WriteAt([]byte{1}, addr))
	}
	require.NoError(t, errors.Join(card.Release(region), card.Close()))
	driver.RequireClean()
	return moved, err
}

func TestMoveLosesNoPageWhicheverCallsFail(t *testing.T) {
	driver := cudatest.Fake(t)
	require.True(t, Must(moveThreePages(t, driver, func() {})).In(t))
	require.ErrorIs(t, ErrorOf(moveThreePages(t, driver, func() { driver.Refuse(999, "cuMemUnmap") })), core.ErrDevice)
	for _, code := range []int{2, 999} {
		for nth := range 10 {
			_, _ = moveThreePages(t, driver, func() { driver.Answer("", code, nth, 1) }) // it may end in any of the three ways
		}
		for _, first := range []struct {
			function string
			after    int
		}{{"cuMemMap", 0}, {"cuMemMap", 1}, {"cuMemMap", 2}, {"cuMemSetAccess", 0}} {
			for name, failCleanUp := range map[string]func(){
				"nothing": func() {},
				"unmap":   func() { driver.Answer("cuMemUnmap", 999, 1, cudatest.Always) },
				"release": func() { driver.Refuse(999, "cuMemRelease") },
			} {
				moved, err := moveThreePages(t, driver, func() {
					driver.Answer(first.function, code, first.after, 1)
					failCleanUp()
				})
				require.NoError(t, err, "%v, then %s", first, name)
				require.False(t, moved, "%v, then %s", first, name)
			}
		}
	}
}

func TestAMovedPageShowsNothingOfItsLastHolder(t *testing.T) {
	driver := cudatest.Fake(t)
	dev := PlainDevice(t, driver.Open(0), actors.WithLimit(3*page))
	first, between, last := Alloc(t, dev, page), Alloc(t, dev, page), Alloc(t, dev, page)
	Write(t, first, []byte("secret"))
	Write(t, last, []byte("secret"))
	Free(t, first, last)
	created := driver.Call("fakeCreatedMiB")
	b := Alloc(t, dev, 2*page, actors.Zeroed())
	require.Equal(t, created, driver.Call("fakeCreatedMiB"), "no page was moved")
	require.NotContains(t, string(Contents(t, b)), "secret")
	Free(t, b, between)
}
