package cuda_test

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func onEachDriver(t *testing.T, test func(*testing.T, *cudatest.Driver)) {
	t.Run("fake", func(t *testing.T) { test(t, cudatest.Fake(t)) })
	t.Run("card", func(t *testing.T) { test(t, cudatest.Card(t)) })
}

// stall keeps a stream busy until the function that it returns is called.
func stall(t *testing.T, driver *cudatest.Driver, s *actors.Stream, uses ...actors.Buffer) (release func()) {
	flag := Alloc(t, PlainDevice(t, driver.Pinned()), 4, actors.Zeroed())
	word := &Must(actors.View[uint32](flag)).In(t)[0] // a View would wait for the kernel, once that is queued
	var module uintptr
	require.NoError(t, s.Run(func(native uintptr) error {
		module = driver.LaunchHold(native, Must(flag.Addr()).In(t))
		return nil
	}, append(uses, flag)...))
	release = sync.OnceFunc(func() { atomic.StoreUint32(word, 1) })
	t.Cleanup(func() {
		release()
		Finish(t, s)
		require.NoError(t, s.Run(func(uintptr) error {
			driver.Must("cuModuleUnload", module)
			return nil
		}))
		Free(t, flag)
	})
	return release
}

func TestUnavailableSaysWhetherDriverOrCardIsMissing(t *testing.T) {
	unavailable := func(want string, index int, path string) {
		for _, open := range []func(int, ...cuda.Option) (devices.Device, error){cuda.Open, cuda.Pinned} {
			err := ErrorOf(open(index, cuda.WithLibrary(path), cuda.Option{}))
			require.ErrorIs(t, err, cuda.ErrUnavailable)
			require.ErrorContains(t, err, want)
		}
	}
	unavailable("no driver", 0, "no-such-library")
	driver := cudatest.Fake(t)
	unavailable("no card with index 2", 2, driver.Path)
	for code, want := range map[uintptr]string{100: "no card", 34: "no driver", 803: "no driver"} {
		driver.Call("fakeFail", 1, code)
		require.ErrorContains(t, ErrorOf(cuda.Open(0, cuda.WithLibrary(driver.Path))), want)
	}
	require.ErrorIs(t, ErrorOf(cuda.Open(-1)), core.ErrInvalid)
}

func TestAvailableFollowsWhatOthersTakeOfTheCard(t *testing.T) {
	type measured interface{ Available() (int64, error) }
	driver := cudatest.Fake(t)
	paged, pinned := driver.Open(0), driver.Pinned()
	plain := Must(cuda.Open(0, cuda.WithLibrary(driver.Path), cuda.WithoutPaging())).In(t)
	require.EqualValues(t, GiB, Must(paged.(measured).Available()).In(t))
	taken := Must(plain.Alloc(64 * MiB)).In(t)
	for _, card := range []devices.Device{paged, plain} {
		require.EqualValues(t, GiB-64*MiB, Must(card.(measured).Available()).In(t))
	}
	require.NotImplements(t, (*measured)(nil), pinned, "pinned memory is not on the card")
	require.NoError(t, errors.Join(plain.Free(taken), plain.Close(), paged.Close(), pinned.Close()))
	require.ErrorIs(t, ErrorOf(paged.(measured).Available()), core.ErrClosed)
}

func TestCopiesGoInEveryDirection(t *testing.T) {
	const size = 9*MiB + 7
	onEachDriver(t, func(t *testing.T, driver *cudatest.Driver) {
		kinds := []devices.Device{devices.Host(), driver.Pinned(), driver.Open(0), driver.Open(0)}
		if second, err := cuda.Open(1, cuda.WithLibrary(driver.Path)); err == nil {
			kinds = append(kinds, second)
		}
		var buffers []actors.Buffer
		for _, d := range kinds {
			buffers = append(buffers, Alloc(t, PlainDevice(t, d), size))
		}
		for i, src := range buffers {
			want := Pattern(uint64(i), size)
			Write(t, src, want)
			for _, dst := range buffers {
				require.NoError(t, actors.Copy(Background, dst, src))
				require.True(t, bytes.Equal(want, Contents(t, dst)), "%v to %v", src.Place(), dst.Place())
			}
		}
		Free(t, buffers...)
	})
}

func TestStuckStreamKeepsItsMemoryAndHoldsUpNobody(t *testing.T) {
	onEachDriver(t, func(t *testing.T, driver *cudatest.Driver) {
		dev := leaktest.Device(t, driver.Open(0), actors.WithLimit(8*MiB))
		s, src, dst := NewStream(t, dev), Alloc(t, dev, 4*MiB), Alloc(t, dev, 2*MiB)
		want := Pattern(1, MiB)
		part := Must(src.Slice(3*MiB, MiB)).In(t)
		Write(t, part, want)
		release := stall(t, driver, s)
		require.NoError(t, s.Copy(dst, part))
		Free(t, part)

		other := Alloc(t, dev, 2*MiB, actors.Zeroed())
		Free(t, other)
		require.NoError(t, dev.Flush(Background))
		require.EqualValues(t, 6*MiB, Stats(t, dev).Reserved)
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(4*MiB)), core.ErrOutOfMemory)
		waiter := dev.AllocFuture(Background, 4*MiB)

		release()
		Receive(t, waiter.Done())
		require.True(t, bytes.Equal(want, Contents(t, dst)[:MiB]))
		Free(t, dst, Must(waiter.Result()).In(t))
	})
}

func TestDriverFreeBehindAStuckStreamHoldsUpNobody(t *testing.T) {
	driver := cudatest.Fake(t)
	driver.Call("fakeWithoutPages")
	dev := leaktest.Device(t, driver.Open(0))
	release := stall(t, driver, NewStream(t, dev))
	Free(t, Alloc(t, dev, 64*MiB))
	flushed := Async(func() error { return dev.Flush(Background) })
	for range 100 {
		Free(t, Alloc(t, dev, MiB))
	}
	require.False(t, IsDone(flushed))
	release()
	require.NoError(t, Receive(t, flushed))
}

func TestFinishedWorkIsCollectedBeforeARefusal(t *testing.T) {
	driver := cudatest.Fake(t)
	dev := leaktest.Device(t, driver.Open(0), actors.WithLimit(2*MiB))
	driver.Call("fakeSleepy", 1)
	defer driver.Call("fakeSleepy", 0)
	b := Alloc(t, dev, 2*MiB)
	require.NoError(t, NewStream(t, dev).Run(Nothing, b))
	Free(t, b)
	require.Equal(t, 1, Stats(t, dev).Buffers)
	Free(t, Alloc(t, dev, 2*MiB))
}

func TestContextIsBoundOnWhicheverThreadCalls(t *testing.T) {
	onEachDriver(t, func(t *testing.T, driver *cudatest.Driver) {
		dev := leaktest.Device(t, driver.Open(0))
		var group sync.WaitGroup
		for range 16 {
			group.Go(func() {
				runtime.LockOSThread() // and never unlocked, so each goroutine has a new thread
				for range 5 {
					Free(t, Alloc(t, dev, 2*MiB, actors.Zeroed()))
					assert.NoError(t, dev.Flush(Background))
				}
			})
		}
		group.Wait()
	})
}

func TestContextOutlivesTheLastBuffer(t *testing.T) {
	onEachDriver(t, func(t *testing.T, driver *cudatest.Driver) {
		dev := leaktest.Device(t, driver.Open(0))
		b := Alloc(t, dev, 3)
		require.Error(t, dev.Close(Ended()))
		Write(t, b, []byte("abc"))
		require.Equal(t, "abc", string(Contents(t, b)))
		Free(t, b)
	})
}

func TestPinnedMemoryIsNotRoundedUp(t *testing.T) {
	onEachDriver(t, func(t *testing.T, driver *cudatest.Driver) {
		dev := leaktest.Device(t, driver.Pinned())
		Free(t, Alloc(t, dev, 129*MiB+MiB/2))
		require.EqualValues(t, 129*MiB+MiB/2, Stats(t, dev).Reserved)
	})
}

func TestWarmAllocationCallsNoDriver(t *testing.T) {
	driver := cudatest.Fake(t)
	dev := leaktest.Device(t, driver.Open(0))
	Free(t, Alloc(t, dev, 9*MiB))
	before := driver.Call("fakeCalls")
	Free(t, Alloc(t, dev, 5*MiB), Alloc(t, dev, 100))
	require.Equal(t, before, driver.Call("fakeCalls"))
}

func TestOnlyAUsableStreamCanBeBorrowed(t *testing.T) {
	driver := cudatest.Fake(t)
	dev, otherCard := leaktest.Device(t, driver.Open(0)), leaktest.Device(t, driver.Open(1))
	own := NewStream(t, dev)
	var native uintptr
	require.NoError(t, own.Run(func(uintptr) error {
		driver.Must("cuStreamCreate", uintptr(unsafe.Pointer(&native)), 1)
		return nil
	}))
	require.ErrorIs(t, ErrorOf(dev.BorrowStream(2)), core.ErrInvalid)
	require.ErrorIs(t, ErrorOf(otherCard.BorrowStream(native)), core.ErrInvalid)
	driver.Call("fakeCapture", native, 1)
	require.ErrorIs(t, ErrorOf(dev.BorrowStream(native)), core.ErrInvalid)
	driver.Call("fakeCapture", native, 0)

	borrowed := Must(dev.BorrowStream(native)).In(t)
	dst, src := Alloc(t, dev, 1), Alloc(t, leaktest.Device(t, devices.Host()), 1)
	Write(t, src, []byte{9})
	require.NoError(t, borrowed.Copy(dst, src))
	require.Equal(t, []byte{9}, Contents(t, dst), "a staged copy on a borrowed stream is done on return")
	Free(t, dst, src)
	require.NoError(t, borrowed.Close(Background))
	require.NoError(t, own.Run(func(uintptr) error {
		driver.Must("cuStreamDestroy_v2", native)
		return nil
	}))
}

func TestStickyErrorFailsTheDeviceAndCloseEnds(t *testing.T) {
	driver := cudatest.Fake(t) // on a card it would spoil the context for every other test
	dev := leaktest.Device(t, driver.Open(0), actors.WithLimit(4*MiB))
	p := SpawnPool(t, dev, pool.Config{Size: MiB, Keep: 1})
	s, held, lent := NewStream(t, dev), Alloc(t, dev, MiB), Request(t, p)
	waiters := []*actors.Future{dev.AllocFuture(Background, 4*MiB), p.RequestFuture(Background)}
	require.NoError(t, s.Run(func(native uintptr) error {
		driver.LaunchHold(native, 0)
		return nil
	}, held))
	for _, err := range []error{
		ErrorOf(waiters[0].Result()), ErrorOf(waiters[1].Result()), ErrorOf(dev.TryAlloc(1)), ErrorOf(p.TryRequest()),
		ErrorOf(held.WriteAt([]byte{1}, 0)), s.Close(Background),
	} {
		require.ErrorIs(t, err, core.ErrDevice)
		require.ErrorContains(t, err, "CUDA_ERROR_ILLEGAL_ADDRESS")
	}
	Free(t, held, lent)
	require.NoError(t, dev.Close(Background))
	require.Zero(t, Stats(t, dev).Reserved)
}

// useEverything goes on past any error, and gives them all.
func useEverything(path string) (err error) {
	var devs []*actors.Device
	var buffers []actors.Buffer
	defer func() {
		for _, b := range buffers {
			err = errors.Join(err, b.Free())
		}
		for _, dev := range devs {
			err = errors.Join(err, dev.Flush(Background), dev.Close(Background))
		}
	}()
	for _, open := range []func(int, ...cuda.Option) (devices.Device, error){cuda.Open, cuda.Pinned} {
		d, err := open(0, cuda.WithLibrary(path))
		if err != nil {
			return err
		}
		dev, err := actors.SpawnDevice(SharedSystem(), d, actors.WithLimit(8*MiB))
		if err != nil {
			return err
		}
		devs = append(devs, dev)
		b, err := dev.TryAlloc(2*MiB+1, actors.Zeroed())
		if err != nil {
			return err
		}
		b, _ = b.Slice(0, 100)
		buffers = append(buffers, b)
	}
	onCard, pinned := buffers[0], buffers[1]
	err = errors.Join(ErrorOf(onCard.WriteAt([]byte{1}, 0)), actors.Copy(Background, pinned, onCard))
	first, firstErr := devs[0].NewStream()
	second, secondErr := devs[0].NewStream()
	if firstErr != nil || secondErr != nil {
		return errors.Join(firstErr, secondErr)
	}
	err = errors.Join(err, first.Copy(onCard, pinned))
	if fence, fenceErr := first.Fence(); fenceErr == nil {
		err = errors.Join(err, second.After(fence))
	}
	return errors.Join(err, second.Run(Nothing, onCard), first.Close(Background), second.Close(Background))
}

func TestFailingEachDriverCallLeaksNothing(t *testing.T) {
	for _, mode := range []string{"fakeCalls", "fakeWithoutPages"} {
		driver := cudatest.Fake(t)
		driver.Call(mode)
		require.NoError(t, useEverything(driver.Path))
		calls, failures := driver.Call("fakeCalls"), 0
		for nth := range uintptr(calls + 10) {
			for _, code := range []uintptr{2, 999} {
				driver.Call("fakeFail", nth+1, code)
				if err := useEverything(driver.Path); err != nil {
					failures++
					require.True(t, errors.Is(err, core.ErrDevice) || errors.Is(err, core.ErrOutOfMemory), "call %d: %v", nth+1, err)
				}
				driver.RequireClean("call %d failed with %d", nth+1, code)
			}
		}
		require.Greater(t, failures, 20)
	}
}

func TestAForeignCaptureIsNeitherSpoiltNorFatal(t *testing.T) {
	driver := cudatest.Fake(t)
	dev, pin := PlainDevice(t, driver.Open(0)), PlainDevice(t, driver.Pinned())
	s, onCard, host := NewStream(t, dev), Alloc(t, dev, 4), Alloc(t, pin, 4)
	driver.Call("fakeGlobalCapture", 1)
	Write(t, onCard, []byte("card"))
	require.NoError(t, s.Copy(host, onCard))
	Finish(t, s)
	require.Equal(t, "card", string(Contents(t, host)))
	require.Zero(t, driver.Call("fakeGlobalCapture", 0))
	require.Zero(t, driver.Call("fakeSpinningWaits"))
	Free(t, onCard, host)
}

func TestWhatAnIntegratedGPUReportsAsFreeRefusesNothing(t *testing.T) {
	driver := cudatest.Fake(t)
	dev, other := PlainDevice(t, driver.Open(0)), PlainDevice(t, driver.Open(0))
	driver.Call("fakeReportFree", 40*MiB)
	defer Free(t, Alloc(t, other, 900*MiB))
	require.ErrorIs(t, ErrorOf(dev.TryAlloc(200*MiB)), core.ErrOutOfMemory)
	before := driver.Call("fakeCalls")
	require.ErrorIs(t, ErrorOf(dev.TryAlloc(200*MiB)), core.ErrOutOfMemory)
	require.Less(t, driver.Call("fakeCalls")-before, 20, "the retry filled the card again")
}

func TestRunRefusesAnotherCardsPages(t *testing.T) {
	driver := cudatest.Fake(t)
	s := NewStream(t, PlainDevice(t, driver.Open(0)))
	paged := Alloc(t, PlainDevice(t, driver.Open(1)), 1)
	chunked := Alloc(t, PlainDevice(t, Must(cuda.Open(1, cuda.WithLibrary(driver.Path), cuda.WithoutPaging())).In(t)), 1)
	require.ErrorIs(t, s.Run(Nothing, paged), core.ErrInvalid)
	require.NoError(t, s.Run(Nothing, chunked))
	Free(t, paged, chunked)
}
