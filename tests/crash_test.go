package tests

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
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
	require.ErrorIs(t, receive(t, outcome), map[string]error{"panic": core.ErrDevice, "Goexit": errEnded}[crash])
}

func TestCrashInAnAllocatorFailsOnlyItsRequest(t *testing.T) {
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			var frees atomic.Int32
			dev := must(actors.SpawnDevice(nil, devices.Sim(2*MiB), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
				return crashing{raw, crash, &frees}, nil
			}))).in(t)
			held, p := alloc(t, dev, MiB), newProbe(dev.System())
			write(t, held, []byte{7})
			for range 20 { // a supervisor would stop the actor at the eleventh
				refused(t, p, dev.PID(), &messages.Alloc{Size: crashingSize}, core.ErrDevice)
				crashesCaller(t, name, func() error { return errorOf(dev.TryAlloc(crashingSize)) })
			}
			lazy := must(dev.Lazy(crashingSize)).in(t)
			refused(t, p, dev.PID(), &messages.Copy{Dst: lazy.Handle(), Src: must(held.Slice(0, 1)).in(t).Handle()}, core.ErrDevice)
			require.EqualValues(t, 7, contents(t, held)[0])

			first, second, third := dev.AllocFuture(background, 2*MiB-2*KiB), dev.AllocFuture(background, crashingSize), dev.AllocFuture(background, 1)
			ask[*messages.Done](t, p, dev.PID(), &messages.Free{Handle: held.Handle()})
			require.ErrorIs(t, errorOf(second.Result()), core.ErrDevice)
			free(t, lazy, must(first.Result()).in(t), must(third.Result()).in(t))

			for range 3 {
				alloc(t, dev, 1, actors.OwnedBy(p.pid))
			}
			frees.Store(2)
			p.stop(t)
			require.ErrorIs(t, dev.Close(background), core.ErrDevice)
			require.Zero(t, stats(t, dev).Reserved)
		})
	}
}

func TestCrashInADriverLeavesNoPinAndCloseEnds(t *testing.T) {
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			dev := must(actors.SpawnDevice(nil, &hooked{Device: devices.Sim(GiB), before: func(method string) error {
				if method != "Alloc" {
					crash()
				}
				return nil
			}})).in(t)
			b, p := alloc(t, dev, 1), newProbe(dev.System())
			refused(t, p, dev.PID(), &messages.Read{Handle: b.Handle(), Size: 1}, core.ErrDevice)
			refused(t, p, dev.PID(), &messages.Alloc{Size: 1, Zeroed: true}, core.ErrDevice)
			crashesCaller(t, name, func() error { return errorOf(b.WriteAt([]byte{1}, 0)) })
			crashesCaller(t, name, func() error { return errorOf(dev.TryAlloc(1, actors.Zeroed())) })
			free(t, b)
			require.Zero(t, stats(t, dev).Buffers)
			require.ErrorIs(t, dev.Flush(background), core.ErrDevice)
			require.ErrorIs(t, dev.Close(background), core.ErrDevice)
		})
	}
}

func TestFailedSpawnClosesTheDevice(t *testing.T) {
	taken := leaktest.Device(t, devices.Sim(GiB), actors.WithName("taken"))
	for want, opt := range map[string]actors.Option{
		"less than one page": actors.WithLimit(2*MiB - 1),
		"most waiters":       actors.WithMaxWaiters(-1),
		"name exists":        actors.WithName("taken"),
		"no allocator":       actors.WithAllocator(func(core.Allocator) (core.Allocator, error) { return nil, nil }),
		"boom": actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
			must(raw.Alloc(MiB)).in(t)
			panic("boom")
		}),
	} {
		calls := map[string]int{}
		d := hookPager(devices.Sim(GiB), func(method string) error {
			calls[method]++
			return nil
		})
		require.ErrorContains(t, errorOf(actors.SpawnDevice(taken.System(), d, opt)), want)
		require.Equal(t, 1, calls["Close"], want)
		require.Equal(t, calls["Alloc"], calls["Free"], want)
	}
}

// recordingTest stands in for a test that is meant to fail.
type recordingTest struct {
	testing.TB
	cleanups []func()
	failures string
}

func (r *recordingTest) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }
func (r *recordingTest) Errorf(format string, args ...any) {
	r.failures += fmt.Sprintf(format, args...) + "\n"
}

func (r *recordingTest) finish() string {
	for _, cleanup := range r.cleanups {
		cleanup()
	}
	return r.failures
}

// here gives the caller's file and line, as a stack shows them.
func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d\n", file, line)
}

func TestLeaktestGroupsLeaksByTheUsersLine(t *testing.T) {
	t.Parallel()
	test := &recordingTest{TB: t}
	dev := leaktest.Device(test, devices.Host())
	var where string
	var lost []actors.Buffer
	for range 3 {
		lost, where = append(lost, must(dev.TryAlloc(100, actors.Tagged("lost"))).in(t)), here()
	}
	require.Regexp(t, `3 x 100 bytes on host:0, tagged "lost"\n  allocated at\n.*TestLeaktestGroups.*\n\s+\Q`+where+`\E`, test.finish())
	free(t, lost...)
}
