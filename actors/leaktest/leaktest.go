// Package leaktest fails tests that lose buffers or goroutines.
package leaktest

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
)

const (
	// Frees by message, and by an owner's end, may still be on their way when a test returns.
	lateFrees = time.Second
	// With every buffer back, a GPU may yet have work to finish.
	slowDriver  = 30 * time.Second
	mostMisuses = 100
)

// Device spawns a device with stacks and checks on, on an actor system of its own, or stops the test. When the test ends
// it closes the device and its pools, and fails the test with each buffer still out and each misuse found. It works with
// t.Parallel. Pass actors.WithChecks to take the reports yourself, or with nil to turn the checks off.
func Device(t testing.TB, d devices.Device, opts ...actors.Option) *actors.Device {
	t.Helper()
	// Reports come on other goroutines, perhaps after the test has ended, when t must not be used.
	misuses := make(chan error, mostMisuses)
	checks := actors.WithChecks(func(err error) {
		select {
		case misuses <- err:
		default:
		}
	})
	dev, err := actors.SpawnDevice(nil, d, append([]actors.Option{actors.WithStacks(), checks}, opts...)...)
	if err != nil {
		t.Fatalf("leaktest: %v", err)
		return nil
	}
	t.Cleanup(func() {
		t.Helper()
		ctx, cancel := context.WithTimeout(context.Background(), lateFrees)
		defer cancel()
		err := dev.Close(ctx)
		if _, leaked := errors.AsType[*actors.LeakError](err); !leaked && errors.Is(err, context.DeadlineExceeded) {
			ctx, cancel := context.WithTimeout(context.Background(), slowDriver)
			defer cancel()
			err = dev.Close(ctx)
		}
		if err != nil {
			t.Errorf("leaktest: %v", err)
			ctx, cancel := context.WithTimeout(context.Background(), lateFrees)
			defer cancel()
			_ = dev.Flush(ctx) // looks at the held-back memory, as Close would have
		}
		for len(misuses) > 0 {
			t.Errorf("leaktest: %v", <-misuses)
		}
	})
	return dev
}

// Main runs a package's tests from its TestMain, and exits with a failure if goroutines are left.
func Main(m *testing.M, opts ...goleak.Option) { goleak.VerifyTestMain(m, opts...) }
