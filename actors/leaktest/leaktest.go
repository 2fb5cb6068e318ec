// Package leaktest fails tests that lose buffers or goroutines, or that write to a buffer after its Free or past its end. Get the
// test's device from [Device] or [DeviceOn], and call [Main] from TestMain.
package leaktest

import (
	"context"
	"errors"
	"log"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

const (
	// Close waits this long for buffers. A free that was sent as a message, or that an owner's end causes, may still be on its
	// way when a test returns.
	lateFrees = time.Second
	// Close waits this much longer if every buffer is back, because a GPU may still have work to finish.
	slowDriver = 30 * time.Second
	// A test is failed with at most this many misuses; further reports are dropped.
	mostMisuses = 100
)

// Device spawns a device with stacks and checks on, on an actor system of its own, or stops the test. When the test ends
// it closes the device and its pools, and fails the test with each buffer still out and each misuse found. It works with
// t.Parallel. Pass actors.WithChecks to take the reports yourself, or with nil to turn the checks off.
//
// With a nil t there is no test to stop, so Device closes d and gives a zero Device, whose calls are core.ErrInvalid.
func Device(t testing.TB, d devices.Device, opts ...actors.Option) *actors.Device {
	if t != nil {
		t.Helper()
	}
	return DeviceOn(t, nil, d, opts...)
}

// DeviceOn is Device on an actor system of the test's, for code whose actors own buffers or send messages.
func DeviceOn(t testing.TB, system *actor.ActorSystem, d devices.Device, opts ...actors.Option) *actors.Device {
	if t == nil {
		if d != nil {
			_ = d.Close() // there is nobody to tell of a failure
		}
		return new(actors.Device)
	}
	t.Helper()
	// Reports come on other goroutines, perhaps after the test has ended, when t must not be used.
	misuses := make(chan error, mostMisuses)
	checks := actors.WithChecks(func(err error) {
		select {
		case misuses <- err:
		default:
		}
	})
	dev, err := actors.SpawnDevice(system, d, append([]actors.Option{actors.WithStacks(), checks}, opts...)...)
	if err != nil {
		t.Fatalf("leaktest: %v", err)
		return nil
	}
	t.Cleanup(func() {
		t.Helper()
		err := within(lateFrees, dev.Close)
		if errors.Is(err, context.DeadlineExceeded) && allFreed(dev) {
			err = within(slowDriver, dev.Close)
		}
		if err != nil {
			t.Errorf("leaktest: %v", err)
			// The checks hold freed memory back, and search it for late writes when Close finishes. Close did not
			// finish, so have Flush do that search.
			_ = within(lateFrees, dev.Flush)
		}
		for len(misuses) > 0 {
			t.Errorf("leaktest: %v", <-misuses)
		}
	})
	return dev
}

// allFreed asks Live, since a LeakError also lists freed buffers that the GPU is still working on.
func allFreed(dev *actors.Device) bool {
	live, _ := dev.Live(context.Background())
	return len(live) == 0
}

func within(limit time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return call(ctx)
}

// Main runs a package's tests from its TestMain, and exits with a failure if goroutines are left, or if an argument is nil.
func Main(m *testing.M, opts ...goleak.Option) {
	if m == nil || slices.Contains(opts, nil) {
		log.Fatalf("leaktest: %v: an argument of Main is nil", core.ErrInvalid)
	}
	goleak.VerifyTestMain(m, opts...)
}
