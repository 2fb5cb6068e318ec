package cuda_test

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// borrow gives a stream as a library would lend it.
func borrow(t *testing.T, driver *cudatest.Driver, dev *actors.Device) (s *actors.Stream, native uintptr) {
	own := NewStream(t, dev)
	require.NoError(t, own.Run(func(uintptr) error {
		driver.Must("cuStreamCreate", uintptr(unsafe.Pointer(&native)), 1)
		return nil
	}))
	s = Must(dev.BorrowStream(native)).In(t)
	t.Cleanup(func() {
		require.NoError(t, s.Close(Background))
		require.Zero(t, driver.Call("fakeGlobalCapture", 0), "a capture was spoilt")
		require.NoError(t, own.Run(func(uintptr) error {
			driver.Must("cuStreamDestroy_v2", native)
			return nil
		}))
	})
	return s, native
}

func TestACapturingStreamRefusesWorkAndPinsNothing(t *testing.T) {
	driver := cudatest.Fake(t)
	dev := PlainDevice(t, driver.Open(0))
	s, native := borrow(t, driver, dev)
	a, b, unpinned := Alloc(t, dev, 4), Alloc(t, dev, 4), Alloc(t, PlainDevice(t, devices.Host()), 4)
	earlier := Must(s.Fence()).In(t)

	driver.Call("fakeCapture", native, 1)
	for _, err := range []error{
		s.Run(Nothing, a), s.Copy(b, a), s.Copy(a, unpinned), s.After(earlier), ErrorOf(s.Fence()),
		ErrorOf(dev.TryAlloc(4, actors.OnStream(s), actors.Zeroed())),
	} {
		require.ErrorIs(t, err, core.ErrInvalid)
		require.ErrorContains(t, err, "capturing")
	}
	Receive(t, earlier.Done())
	Write(t, a, []byte("free")) // which would wait for any work on a
	require.Equal(t, 2, Stats(t, dev).Buffers)

	driver.Call("fakeCapture", native, 0)
	require.NoError(t, s.Copy(b, a))
	require.Equal(t, "free", string(Contents(t, b)))
	Free(t, a, b, unpinned)
}

func TestWorkJustBeforeACaptureKeepsItsPinsUntilThatEnds(t *testing.T) {
	cuda.LosePatience(t)
	for name, begin := range map[string]func(driver *cudatest.Driver, native uintptr){
		"in the launch":     func(driver *cudatest.Driver, native uintptr) { driver.Call("fakeCapture", native, 1) },
		"within the record": func(driver *cudatest.Driver, _ uintptr) { driver.Call("fakeCaptureAtRecord", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			driver := cudatest.Fake(t)
			dev := PlainDevice(t, driver.Open(0))
			s, native := borrow(t, driver, dev)
			b := Alloc(t, dev, 4)
			require.NoError(t, s.Run(func(uintptr) error {
				begin(driver, native)
				return nil
			}, b))
			Free(t, b)
			awaitCalls(t, driver)
			require.Equal(t, 1, Stats(t, dev).Buffers)
			driver.Call("fakeCapture", native, 0)
			Finish(t, s)
			require.Zero(t, Stats(t, dev).Buffers)
		})
	}
}

func TestAnEventThatWentIntoABriefCaptureIsNotFatal(t *testing.T) {
	driver := cudatest.Fake(t)
	dev := PlainDevice(t, driver.Open(0))
	s, _ := borrow(t, driver, dev)
	a, b := Alloc(t, dev, 4), Alloc(t, dev, 4)
	Write(t, a, []byte("once"))
	driver.Call("fakeCaptureAtRecord", 2)
	require.NoError(t, s.Copy(b, a))
	require.Equal(t, "once", string(Contents(t, b)))
	Finish(t, s)
	Free(t, a, b)
}

func TestAStreamThatTheDriverRejectsIsInvalid(t *testing.T) {
	driver := cudatest.Fake(t)
	dev := PlainDevice(t, driver.Open(0))
	_, native := borrow(t, driver, dev)
	for code, function := range map[int]string{906: "cuStreamIsCapturing", 400: "cuStreamGetCtx", 801: "cuStreamGetCtx"} {
		driver.Refuse(code, function)
		require.ErrorIs(t, ErrorOf(dev.BorrowStream(native)), core.ErrInvalid)
		driver.Heal()
	}
}
