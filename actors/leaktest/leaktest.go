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
	slowDriver = 30 * time.Second
)

// Device spawns a device with stacks on, on an actor system of its own, or stops the test. When the test ends it closes
// the device and its pools, and fails the test with each buffer still out. It works with t.Parallel.
func Device(t testing.TB, d devices.Device, opts ...actors.Option) *actors.Device {
	t.Helper()
	dev, err := actors.SpawnDevice(nil, d, append([]actors.Option{actors.WithStacks()}, opts...)...)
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
		}
	})
	return dev
}

// Main runs a package's tests from its TestMain, and exits with a failure if goroutines are left.
func Main(m *testing.M, opts ...goleak.Option) { goleak.VerifyTestMain(m, opts...) }
