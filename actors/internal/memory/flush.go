package memory

import (
	"cmp"
	"errors"
	"slices"

	"github.com/allot/allot/internal/fault"
)

// A flush is a caller that waits for the cache to go back.
type flush struct {
	done func(error)
	// enough is the driver's count of returned bytes at which all that was cached at the start must have gone. Other callers may
	// refill the cache for ever.
	enough  int64
	emptied bool // only background frees are left
	err     error
}

// Flush gives back the cache, and calls done in this turn or a later one.
func (m *Memory) Flush(done func(error)) {
	if m.allocator == nil {
		done(nil)
		return
	}
	d := &m.driver
	d.returnLeftovers(true)
	m.flushes = append(m.flushes, &flush{done: done, enough: d.gaveBack + d.reserved})
	m.continueFlushes()
}

func (m *Memory) continueFlushes() {
	d := &m.driver
	var err error
	if m.allocator != nil && slices.ContainsFunc(m.flushes, func(f *flush) bool { return !f.emptied }) {
		err = fault.Shield(d.info.Place, m.allocator.Flush)
	}
	isLater := errors.Is(err, ErrLater)
	if isLater {
		err = nil
	}
	waiting := m.flushes[:0]
	for _, f := range m.flushes {
		if !f.emptied {
			f.emptied, f.err = !isLater || d.gaveBack >= f.enough, err
		}
		if f.emptied && d.pendingFrees() == 0 {
			f.done(cmp.Or(f.err, d.freeErr))
		} else {
			waiting = append(waiting, f)
		}
	}
	if len(waiting) < len(m.flushes) {
		d.freeErr = nil
	}
	clear(m.flushes[len(waiting):])
	m.flushes = waiting
}
