package cuda_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

var waits = []string{"cuEventSynchronize", "cuEventQuery", "cuStreamSynchronize"}

func TestAnErrorThatLastsEndsEveryWait(t *testing.T) {
	cuda.LosePatience(t)
	for name, ruin := range map[string]func(*cudatest.Driver, int){
		"context": func(driver *cudatest.Driver, code int) { driver.Call("fakeRuin", 0, uintptr(code)) },
		"binding": func(driver *cudatest.Driver, code int) { driver.Refuse(code, "cuCtxPushCurrent_v2") },
		"waits":   func(driver *cudatest.Driver, code int) { driver.Refuse(code, waits...) },
	} {
		for _, code := range []int{2, 201, 220, 806, 911, 999, 12345} {
			t.Run(fmt.Sprint(name, code), func(t *testing.T) {
				driver := cudatest.Fake(t)
				dev := PlainDevice(t, driver.Open(0), actors.WithLimit(2*MiB))
				s, b := NewStream(t, dev), Alloc(t, dev, MiB)
				waiter := dev.AllocFuture(Background, 2*MiB)
				require.NoError(t, s.Run(func(uintptr) error {
					ruin(driver, code)
					return nil
				}, b))
				for _, err := range []error{s.Close(Background), ErrorOf(waiter.Result()), ErrorOf(dev.TryAlloc(1))} {
					require.ErrorIs(t, err, core.ErrDevice)
					require.NotErrorIs(t, err, core.ErrOutOfMemory)
					require.ErrorContains(t, err, fmt.Sprintf("(%d)", code))
				}
				driver.Call("fakeRuin", 0, 700) // so that what the context holds goes with it
				driver.Heal()
				Free(t, b)
			})
		}
	}
}

func TestAnErrorThatLastsIsFoundWithoutAStream(t *testing.T) {
	cuda.LosePatience(t)
	for name, ruin := range map[string]func(*cudatest.Driver){
		"the copy is refused":   func(driver *cudatest.Driver) { driver.Call("fakeRuin", 0, 999) },
		"its waits are refused": func(driver *cudatest.Driver) { driver.Refuse(999, waits...) },
	} {
		t.Run(name, func(t *testing.T) {
			driver := cudatest.Fake(t)
			dev := PlainDevice(t, driver.Open(0), actors.WithLimit(2*MiB))
			b := Alloc(t, dev, MiB)
			waiter := dev.AllocFuture(Background, 2*MiB)
			ruin(driver)
			require.ErrorIs(t, ErrorOf(b.WriteAt([]byte{1}, 0)), core.ErrDevice)
			Receive(t, waiter.Done())
			require.ErrorIs(t, ErrorOf(waiter.Result()), core.ErrDevice)
			driver.Call("fakeRuin", 0, 700)
			Free(t, b)
		})
	}
}

func TestAnErrorThatPassesFailsNoWork(t *testing.T) {
	driver := cudatest.Fake(t)
	dev := PlainDevice(t, driver.Open(0))
	s, src, dst := NewStream(t, dev), Alloc(t, dev, 4), Alloc(t, dev, 4)
	for _, function := range waits {
		driver.Answer(function, 999, 0, 4)
	}
	Write(t, src, []byte("kept"))
	require.NoError(t, s.Copy(dst, src))
	require.NoError(t, s.Run(func(uintptr) error {
		driver.Answer("cuCtxPushCurrent_v2", 806, 0, 8)
		return nil
	}, dst))
	require.NoError(t, s.Close(Background))
	driver.Heal()
	require.Equal(t, "kept", string(Contents(t, dst)))
	Free(t, src, dst, Alloc(t, dev, 1))
}

// awaitCalls returns once the fake has been called far more often than an impatient wait calls it.
func awaitCalls(t *testing.T, driver *cudatest.Driver) {
	enough := driver.Call("fakeCalls") + 36
	Eventually(t, "the wait goes on", func() bool { return driver.Call("fakeCalls") > enough })
}

func TestWorkThatIsSeenToRunKeepsItsMemoryThoughWaitsFail(t *testing.T) {
	cuda.LosePatience(t)
	driver := cudatest.Fake(t)
	dev := PlainDevice(t, driver.Open(0), actors.WithLimit(2*MiB))
	s, b := NewStream(t, dev), Alloc(t, dev, 2*MiB)
	driver.Refuse(999, "cuEventSynchronize", "cuStreamSynchronize", "cuMemGetInfo_v2")
	release := stall(t, driver, s, b)
	Free(t, b)
	awaitCalls(t, driver)
	awaitCalls(t, driver)
	require.ErrorIs(t, ErrorOf(dev.TryAlloc(MiB)), core.ErrOutOfMemory)
	release()
	Finish(t, s)
	Free(t, Alloc(t, dev, MiB))
}

func TestWorkThatMayStillRunKeepsItsMemoryOnOtherDevices(t *testing.T) {
	cuda.LosePatience(t)
	type use func(t *testing.T, card, host *actors.Device, dst, src actors.Buffer) error
	for name, use := range map[string]use{
		"Stream.Copy": func(t *testing.T, card, host *actors.Device, dst, src actors.Buffer) error {
			s, p := NewStream(t, card), NewProbe(host.System())
			require.NoError(t, s.Copy(dst, src))
			for id := range uint64(2) { // messages behind the work are answered, before it has failed and after
				Ask[Answer](t, p, host.PID(), &messages.Read{Id: id, Handle: dst.Handle(), Size: 1})
			}
			return s.Close(Background)
		},
		"Copy": func(_ *testing.T, _, _ *actors.Device, dst, src actors.Buffer) error {
			return actors.Copy(Background, dst, src)
		},
		"a Copy message": func(t *testing.T, _, host *actors.Device, dst, src actors.Buffer) error {
			return Ask[*messages.Failed](t, NewProbe(host.System()), host.PID(), &messages.Copy{Id: 1, Dst: dst.Handle(), Src: src.Handle()})
		},
	} {
		for _, isDead := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", dead: ", isDead), func(t *testing.T) {
				driver := cudatest.Fake(t)
				pinned := driver.Pinned()
				card, host := PlainDevice(t, driver.Open(0)), Must(actors.SpawnDevice(nil, pinned)).In(t)
				dst, src := Alloc(t, host, MiB), Alloc(t, card, MiB)
				driver.Refuse(999, waits...)
				if isDead { // from the first wait on, it answers nothing
					driver.Refuse(999, "cuMemGetInfo_v2")
					driver.Answer("cuEventCreate", 999, 1, cudatest.Always)
				}
				require.ErrorIs(t, use(t, card, host, dst, src), core.ErrDevice)
				driver.Call("fakeRuin", 0, 700) // so that what the context holds goes with it
				driver.Heal()
				Free(t, dst, src)
				require.Zero(t, Stats(t, card).Buffers, "the failed card keeps nothing")
				if isDead {
					require.NoError(t, host.Close(Background))
					return
				}
				require.EqualValues(t, MiB, Stats(t, host).Allocated)
				leaked, _ := errors.AsType[*actors.LeakError](host.Close(Ended()))
				require.NotNil(t, leaked)
				require.NotEmpty(t, leaked.Leaks[0].PinnedBy)
				require.NoError(t, pinned.Close())
			})
		}
	}
}

func TestACacheKeepsTheInputOfAbandonedWorkAndDropsItsOutput(t *testing.T) {
	cuda.LosePatience(t)
	driver := cudatest.Fake(t)
	pinned := driver.Pinned()
	card, host := PlainDevice(t, driver.Open(0)), Must(actors.SpawnDevice(nil, pinned)).In(t)
	c, s := Must(cache.Spawn(host, cache.Config{})).In(t), NewStream(t, card)
	input, output, late := Alloc(t, host, 5), Alloc(t, host, 5), Alloc(t, host, 5)
	Write(t, input, []byte("input"))
	require.NoError(t, c.Put("input", input))
	input = Must(c.Get(Background, "input")).In(t)
	require.NoError(t, s.Run(func(uintptr) error {
		driver.Refuse(999, waits...)
		return c.Put("output", output)
	}, input, output, late))
	require.ErrorIs(t, s.Close(Background), core.ErrDevice)
	driver.Call("fakeRuin", 0, 700) // so that what the context holds goes with it
	driver.Heal()

	assert.NoError(t, ErrorOf(input.Bytes()))
	assert.ErrorIs(t, ErrorOf(c.TryGet("output")), cache.ErrMiss)
	assert.ErrorIs(t, c.Put("late", late), core.ErrDevice)
	Free(t, input, late)
	require.Error(t, host.Close(Ended()))
	require.NoError(t, pinned.Close())
}

func TestACardThatCannotBeHadIsUnavailable(t *testing.T) {
	driver := cudatest.Fake(t)
	requireUnavailable := func(want string) {
		for _, open := range []func(int, ...cuda.Option) (devices.Device, error){cuda.Open, cuda.Pinned} {
			err := ErrorOf(open(0, cuda.WithLibrary(driver.Path)))
			require.ErrorIs(t, err, cuda.ErrUnavailable)
			require.ErrorContains(t, err, want)
		}
	}
	for _, function := range []string{"cuInit", "cuDeviceGet", "cuDevicePrimaryCtxRetain"} {
		for code, want := range map[int]string{
			2: "too little memory", 3: "no driver", 46: "busy", 101: "no card", 102: "licensed", 802: "not ready", 805: "not ready", 808: "busy",
		} {
			driver.Refuse(code, function)
			requireUnavailable(want)
			driver.Heal()
		}
		driver.Answer(function, 999, 0, 1)
		require.ErrorIs(t, ErrorOf(cuda.Open(0, cuda.WithLibrary(driver.Path))), core.ErrDevice)
	}
	driver.Call("fakeProhibit")
	requireUnavailable("compute mode")
}
