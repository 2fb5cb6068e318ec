package cuda

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// This file decides when a context has failed for good.
//
// The problem: cuda.h names some errors that ruin a context, but others last as well, such as a lost MPS server. Yet an error may also
// pass, and then the card may still be writing the memory that a wait protects. So a wait can neither give up at once, nor try for ever.
//
// The rule: a sticky error fails the context at once. Any other fails it by lasting: a wait repeats itself until its patience is spent.
// Another call returns its error at once, and leaves a goroutine to find out in the same way whether the context still answers.
//
// A failed context takes no more work. What it has taken is known to have stopped only if the context is dead: the error was sticky, or
// no call is answered, just as after a sticky one. Otherwise its waits say that they have abandoned their work.
//
// For example, a copy gives error 999. If the context answers within two seconds, only that copy has failed. Otherwise the actor is
// told, and its waiters get core.ErrDevice.

// An error that lasts for this long fails the context. Only tests change it.
var patience = 2 * time.Second

const longestPause = 50 * time.Millisecond

// errNotYet is what an attempt gives if the driver works, and the card is not done.
var errNotYet = errors.New("the work has not ended")

// health is what a context knows of its own failure.
type health struct {
	failure atomic.Pointer[error] // the first, or nil
	dead    atomic.Bool           // nothing runs in the context any more

	mu      sync.Mutex // guards the fields below, and keeps a probe from starting once the context has closed
	report  func(error)
	probing bool
	probes  sync.WaitGroup
}

// OnFailure implements devices.Failer.
func (c *context) OnFailure(report func(error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report = report
	if err := c.failed(); err != nil {
		report(err)
	}
}

// failed gives the error with which the context has failed for good, or nil.
func (c *context) failed() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *context) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure.CompareAndSwap(nil, &err) && c.report != nil {
		c.report(err)
	}
}

// unlessFailed drops the error of a clean-up if the context has failed for good, because nothing is left to clean up then.
func (c *context) unlessFailed(err error) error {
	if c.failed() != nil {
		return nil
	}
	return err
}

// persist repeats attempt, with the context bound, until it succeeds or the context has failed or closed. It fails the context if
// attempt gives nothing but errors for too long. It counts its own pauses and reads no clock, so a suspended process loses no patience.
func (c *context) persist(attempt func() error) error {
	var lasted time.Duration
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		err := c.bound(attempt)
		switch {
		case err == nil || errors.Is(err, core.ErrClosed):
			return err
		case errors.Is(err, errNotYet):
			lasted = 0
		case lasted >= patience:
			cause, _ := errors.AsType[callError](err) // without its kind, which may be core.ErrOutOfMemory
			c.fail(fmt.Errorf("%w: %v: the driver has kept failing for %v: %w", core.ErrDevice, c.place, patience, cause))
		default:
			lasted += pause
		}
		if err := c.failed(); err != nil {
			return err
		}
		time.Sleep(pause)
	}
}

// await is persist for a wait, which says so if it leaves its work running.
func (c *context) await(attempt func() error) error {
	err := c.persist(attempt)
	if err != nil && c.failed() != nil && !c.isDead() {
		return abandoned{err, c}
	}
	return err
}

// isDead asks a context that has failed whether it answers nothing. One that cannot even be bound has not shown that.
func (c *context) isDead() bool {
	if !c.dead.Load() {
		_ = c.bound(func() error {
			if err := c.probe(); err != nil && !errors.Is(err, core.ErrOutOfMemory) {
				c.dead.Store(true)
			}
			return nil
		})
	}
	return c.dead.Load()
}

// abandoned is the error of a wait whose work may go on. The actors know it by its methods, and keep what that work has pinned on other
// devices.
type abandoned struct {
	error
	by *context
}

func (a abandoned) Unwrap() error { return a.error }

// IsOf reports whether d is the card that has failed, or a device that wraps it.
func (a abandoned) IsOf(d devices.Device) bool {
	if card := a.by.cardOf(d); card != nil {
		return card.context == a.by
	}
	return d.Info().Place == a.by.place
}

// withinCard is for the error of work that reaches only its card and that card's staging chunks, so no other device need keep anything.
func withinCard(err error) error {
	if work, ok := errors.AsType[abandoned](err); ok {
		return work.error
	}
	return err
}

// suspect finds out, in the background, whether the error that a call just gave is one that every call gives.
func (c *context) suspect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.probing || c.closed.Load() || c.failed() != nil {
		return
	}
	c.probing = true
	c.probes.Go(func() {
		_ = c.persist(c.probe) // which reports a failure itself
		c.mu.Lock()
		defer c.mu.Unlock()
		c.probing = false
	})
}

// probe succeeds if the context answers either of two harmless calls. One would not do: a healthy card may refuse it.
func (c *context) probe() error {
	if _, err := c.freeBytes(); err == nil {
		return nil
	}
	var event uintptr
	if err := c.createEvent(&event); err != nil {
		return err
	}
	_ = c.insist(cuEventDestroy, event) // the context has answered
	return nil
}

// markClosed ends the probe, if there is one, and reports whether the context was open.
func (c *context) markClosed() (wasOpen bool) {
	c.mu.Lock()
	wasOpen = !c.closed.Swap(true)
	c.mu.Unlock()
	c.probes.Wait()
	return wasOpen
}
