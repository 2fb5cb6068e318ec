package actors

import (
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
)

// Finish closes the streams, then gives back the memory and closes the device and the log.
func (s *stock) Finish() (bool, error) {
	b := &s.budget
	if !s.streams.closeAll() {
		return false, nil
	}
	switch s.allocator.(type) {
	case nil, *core.Paged, *core.Growing: // their cache goes back with the rest
	default:
		s.finishErr = fault.Shield(s.place(), s.allocator.Flush)
	}
	s.allocator = nil
	if b.pending > 0 || s.twin != nil && s.twin.uncounted.pending > 0 || s.finishing {
		return s.finished, s.finishErr
	}
	s.finishing = true
	finish := func(err error) {
		b.closed()
		s.finished, s.finishErr = true, errors.Join(s.finishErr, err)
		b.desk.Unsettle()
	}
	if b.info.FreeWaits || s.log != nil {
		fault.Go(s.place(), s.closeAll, func(err error) { b.desk.Post(func() { finish(err) }) })
		return false, nil
	}
	finish(s.closeAll())
	return true, s.finishErr
}

// closeAll may wait, and may run outside a turn.
func (s *stock) closeAll() error {
	err := s.budget.giveBackAll()
	if s.twin != nil {
		err = errors.Join(err, s.twin.uncounted.giveBackAll())
	}
	err = errors.Join(err, fault.Shield(s.place(), s.budget.device.Close))
	if s.log != nil {
		s.log.Close()
	}
	return err
}
