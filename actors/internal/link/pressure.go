package link

import (
	"sync/atomic"

	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/messages"
)

// A subscriber is one OnPressure of a link. Only session.subscribers refers to it, so to delete it there lets go of its function.
type subscriber struct {
	link    *Link
	id      uint64
	reclaim func(need int64)
	calling atomic.Bool
}

// OnPressure implements backend.Backend.
func (l *Link) OnPressure(reclaim func(need int64)) (stop func()) {
	id := l.newID()
	l.subscribers.Store(id, &subscriber{link: l, id: id, reclaim: reclaim})
	if l.refusal() != nil { // checked after the Store, so that this or a concurrent Close drops the subscriber
		l.subscribers.Delete(id)
		return func() {}
	}
	// The answer is ignored: a subscription fails only for a budget that lends nothing more.
	l.post(untimed, &messages.OnPressure{Id: id, Connection: l.attached.Connection, Budget: l.budget}, func(message, error) {})
	return func() {
		l.subscribers.Delete(id)
		l.send(&messages.StopPressure{Id: id})
	}
}

// press answers a Pressure.
func (s *subscriber) press(need int64) {
	if s.calling.Swap(true) {
		return // the device has lost patience with the call that is running
	}
	l := s.link
	fault.Go(l.place(), func() error {
		if _, subscribed := l.subscribers.Load(s.id); subscribed {
			s.reclaim(need)
		}
		return nil
	}, func(error) {
		s.calling.Store(false)
		l.send(&messages.Reclaimed{Id: s.id})
	})
}

// dropClosedSubscribers ends the calls for each budget that is closing. The device does the same, but only once the Close has reached it.
func (s *session) dropClosedSubscribers() {
	for id, value := range s.subscribers.Range {
		if value.(*subscriber).link.refusal() != nil {
			s.subscribers.Delete(id)
		}
	}
}
