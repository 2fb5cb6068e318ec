package stream

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
)

// Hooks connect a Set to its device's actor.
type Hooks struct {
	Post func(func())                     // queues a turn
	Send func(to *actor.PID, message any) // in a turn
	Fail func(error)                      // marks the device failed, from any goroutine
}

// A stream with work takes a goroutine, which takes a thread while it waits for the card.
const mostStreams, mostWorks = 2048, 1 << 21

// Set is the streams of one device. Unless a method says otherwise, it is for the device's turns.
type Set struct {
	place core.Place
	Hooks

	busy    atomic.Int32 // streams with work in flight
	open    map[*Stream]struct{}
	made    int // counts all that ever were open, to name them
	closing bool
	budgets map[uint64]struct{} // the open shares and claims that have had a stream

	// A TryAlloc must not be refused because of work that has finished but whose pins are not yet released. So while streams
	// are busy, each TryAlloc that does not fit waits for one poll, which releases those pins.
	polling      bool
	polledTicket uint64 // the tries with tickets up to this arrived before the last poll, and may now be refused
}

// NewSet makes an empty set.
func NewSet(d devices.Device, hooks Hooks) *Set {
	return &Set{place: d.Info().Place, Hooks: hooks, open: map[*Stream]struct{}{}, budgets: map[uint64]struct{}{}}
}

// Unsupported is the error for a device without streams.
func Unsupported(place core.Place) error {
	return fmt.Errorf("%w: %v has no streams here: %w", core.ErrInvalid, place, errors.ErrUnsupported)
}

// Add makes a stream, which the caller must Open. It is added first so that the device cannot close under the driver call.
func (set *Set) Add(borrowed bool, budget uint64) (*Stream, error) {
	if len(set.open) == mostStreams {
		return nil, fmt.Errorf("%w: %v: %d streams are open, the most allowed", core.ErrOutOfMemory, set.place, mostStreams)
	}
	set.made++
	name := fmt.Sprintf("stream %d of %v", set.made, set.place)
	s := &Stream{set: set, name: name, borrowed: borrowed, budget: budget, entering: 1, closed: make(chan struct{})}
	set.open[s] = struct{}{}
	return s, nil
}

// Open gives a new stream its native one. It runs outside the turns.
func Open(s *Stream, open func() (devices.Stream, error)) error {
	defer s.leave()
	err := fault.Shield(s.set.place, func() error {
		native, err := open()
		if err == nil {
			s.native = native
		}
		return err
	})
	if err != nil {
		s.beginClose()
	}
	return err
}

// AwaitsPoll reports whether a try with this ticket must wait for a poll.
func (set *Set) AwaitsPoll(ticket uint64) bool {
	return ticket > set.polledTicket && set.busy.Load() > 0
}

// PolledTicket gives the last ticket that a poll has covered.
func (set *Set) PolledTicket() uint64 { return set.polledTicket }

// Poll releases, in the background, the pins of work that has finished; unless the last poll covered this ticket.
func (set *Set) Poll(ticket uint64) {
	if set.polling || ticket <= set.polledTicket {
		return
	}
	set.polling = true
	streams := slices.Collect(maps.Keys(set.open))
	go func() {
		for _, s := range streams {
			s.collect()
		}
		set.Post(func() { set.polling, set.polledTicket = false, ticket })
	}()
}

// IsFirstOf reports true once for a share or claim, which must then lead to CloseOf.
func (set *Set) IsFirstOf(budget uint64) bool {
	_, known := set.budgets[budget]
	set.budgets[budget] = struct{}{}
	return !known
}

// CloseOf closes the streams that the users of a share or claim left open.
func (set *Set) CloseOf(budget uint64) {
	delete(set.budgets, budget)
	for s := range set.open {
		if s.budget == budget {
			go s.beginClose()
		}
	}
}

// CloseAll closes the streams that their users left open, and reports whether all are gone.
func (set *Set) CloseAll() bool {
	if !set.closing {
		set.closing = true
		for s := range set.open {
			go s.beginClose()
		}
	}
	return len(set.open) == 0
}
