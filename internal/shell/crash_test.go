package shell_test

import (
	"errors"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

var crashes = map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit}

// crashing is an allocator that crashes on one size, and in as many frees as it is told.
type crashing struct {
	core.Allocator
	crash func()
	frees *atomic.Int32
}

const crashingSize = 666

func (c crashing) Alloc(size int) (core.Block, error) {
	if size == crashingSize {
		c.crash()
	}
	return c.Allocator.Alloc(size)
}

func (c crashing) Free(b core.Block) error {
	if c.frees.Add(-1) >= 0 {
		c.crash()
	}
	return c.Allocator.Free(b)
}

// crashesCaller runs a call in which foreign code crashes on the caller's goroutine. A panic must come back as an error, and
// runtime.Goexit must end that goroutine, as it would in any other call.
func crashesCaller(t *testing.T, crash string, call func() error) {
	t.Helper()
	errEnded := errors.New("the goroutine ended")
	outcome := make(chan error)
	go func() {
		err := errEnded
		defer func() { outcome <- err }()
		err = call()
	}()
	require.ErrorIs(t, Receive(t, outcome), map[string]error{"panic": core.ErrDevice, "Goexit": errEnded}[crash])
}

func TestCrashInAnAllocatorFailsOnlyItsRequest(t *testing.T) {
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			var frees atomic.Int32
			dev := Must(actors.SpawnDevice(nil, devices.Sim(2*MiB), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
				return crashing{raw, crash, &frees}, nil
			}))).In(t)
			held, p := Alloc(t, dev, MiB), NewProbe(dev.System())
			Write(t, held, []byte{7})
			for range 20 { // a supervisor would stop the actor at the eleventh
				Refused(t, p, dev.PID(), &messages.Alloc{Size: crashingSize}, core.ErrDevice)
				crashesCaller(t, name, func() error { return ErrorOf(dev.TryAlloc(crashingSize)) })
			}
			lazy := Must(dev.Lazy(crashingSize)).In(t)
			Refused(t, p, dev.PID(), &messages.Copy{Dst: lazy.Handle(), Src: Must(held.Slice(0, 1)).In(t).Handle()}, core.ErrDevice)
			require.EqualValues(t, 7, Contents(t, held)[0])

			first, second, third := dev.AllocFuture(Background, 2*MiB-2*KiB), dev.AllocFuture(Background, crashingSize), dev.AllocFuture(Background, 1)
			Ask[*messages.Done](t, p, dev.PID(), &messages.Free{Handle: held.Handle()})
			require.ErrorIs(t, ErrorOf(second.Result()), core.ErrDevice)
			Free(t, lazy, Must(first.Result()).In(t), Must(third.Result()).In(t))

			for range 3 {
				Alloc(t, dev, 1, actors.OwnedBy(p.Pid))
			}
			frees.Store(2)
			p.Stop(t)
			require.ErrorIs(t, dev.Close(Background), core.ErrDevice)
			require.Zero(t, Stats(t, dev).Reserved)
		})
	}
}

func TestCrashInADriverLeavesNoPinAndCloseEnds(t *testing.T) {
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			dev := Must(actors.SpawnDevice(nil, &Hooked{Device: devices.Sim(GiB), Before: func(method string) error {
				if method != "Alloc" {
					crash()
				}
				return nil
			}})).In(t)
			b, p := Alloc(t, dev, 1), NewProbe(dev.System())
			Refused(t, p, dev.PID(), &messages.Read{Handle: b.Handle(), Size: 1}, core.ErrDevice)
			Refused(t, p, dev.PID(), &messages.Alloc{Size: 1, Zeroed: true}, core.ErrDevice)
			crashesCaller(t, name, func() error { return ErrorOf(b.WriteAt([]byte{1}, 0)) })
			crashesCaller(t, name, func() error { return ErrorOf(dev.TryAlloc(1, actors.Zeroed())) })
			Free(t, b)
			require.Zero(t, Stats(t, dev).Buffers)
			require.ErrorIs(t, dev.Flush(Background), core.ErrDevice)
			require.ErrorIs(t, dev.Close(Background), core.ErrDevice)
		})
	}
}
