package transfer

import (
	"errors"

	"github.com/allot/allot/devices"
)

// This file is for work that a failed device has abandoned.
//
// The problem: a device that fails ends its waits, though it may not know that the work has stopped. It lends no memory again itself.
// But a copy or a kernel may still use the memory of another device, which would.
//
// The rule: the error of such a wait says so. Whoever pinned that other memory then keeps it pinned for good.
//
// For example, a card copies into pinned host memory, and its driver refuses every wait. Copy fails, and the caller frees the
// destination. The pinned device lists that buffer as a leak, and never lends its bytes again.

// abandoned is the error of a wait for work that may go on.
type abandoned interface {
	error
	// IsOf reports whether d is the device that has failed.
	IsOf(d devices.Device) bool
	// Unwrap gives the same error, with no word of the work.
	Unwrap() error
}

// IsAbandoned reports whether the work that has failed with err may go on.
func IsAbandoned(err error) bool {
	_, is := errors.AsType[abandoned](err)
	return is
}

// StaysInUse reports whether the region must stay pinned, though the work on it has failed with err.
func (r Region) StaysInUse(err error) bool {
	work, is := errors.AsType[abandoned](err)
	if !is {
		return false
	}
	device, isDevice := r.Medium.(devices.Device)
	return !isDevice || !work.IsOf(device)
}

// Cause gives err as it is passed on to other work, which was not itself abandoned.
func Cause(err error) error {
	if work, is := errors.AsType[abandoned](err); is {
		return work.Unwrap()
	}
	return err
}
