// Package fault turns what foreign code does (a driver, a user's allocator) into allot's errors.
package fault

import (
	"errors"
	"fmt"

	"github.com/allot/allot/core"
)

var kinds = []error{
	core.ErrOutOfMemory, core.ErrTooLarge, core.ErrInvalid, core.ErrFreed, core.ErrNotHost, core.ErrClosed, core.ErrDevice,
}

// Classify makes an error that matches none of package core's match core.ErrDevice.
func Classify(place core.Place, err error) error {
	if err == nil {
		return nil
	}
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return err
		}
	}
	return fmt.Errorf("%w: %v: %w", core.ErrDevice, place, err)
}

// Crash describes a panic by what recover gave, which is nil for runtime.Goexit.
func Crash(place core.Place, recovered any) error {
	if recovered == nil {
		return fmt.Errorf("%w: %v: a handler ended its goroutine", core.ErrDevice, place)
	}
	return fmt.Errorf("%w: %v: panic: %v", core.ErrDevice, place, recovered)
}

// Call calls work, and turns its panic into an error.
func Call(place core.Place, work func() error) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = Crash(place, recovered)
		}
	}()
	return Classify(place, work())
}

// Go runs work on a new goroutine, and then calls done there exactly once, however work ends.
func Go(place core.Place, work func() error, done func(error)) {
	go func() {
		var err error
		returned := false
		defer func() {
			if !returned {
				err = Crash(place, recover())
			}
			done(Classify(place, err))
		}()
		err = work()
		returned = true
	}()
}

// Shield calls work, and returns even if work panics or ends its goroutine. It costs a goroutine, so it is for rare
// calls.
func Shield(place core.Place, work func() error) error {
	result := make(chan error, 1)
	Go(place, work, func(err error) { result <- err })
	return <-result
}
