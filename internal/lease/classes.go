package lease

import (
	"math/bits"

	"github.com/allot/allot/internal/ledger"
)

// A device's leases come in classes of size, four to each doubling, so that a block serves many requests.
const (
	leastClassBits, mostClassBits = 8, 23
	stepBits                      = 2
	classes                       = (mostClassBits-leastClassBits)<<stepBits + 1
	mostSize                      = 1 << mostClassBits
)

// classOf gives the class of a size from 1 to mostSize, and the size of its blocks.
func classOf(size int) (class, blockSize int) {
	if size <= 1<<leastClassBits {
		return 0, 1 << leastClassBits
	}
	shift := bits.Len(uint(size-1)) - 1 - stepBits
	steps := (size-1)>>shift + 1
	return (shift+stepBits-leastClassBits-1)<<stepBits + steps, steps << shift
}

// coreHints is the leases that were idle when one core last saw them, by class. Whoever gets a coreHints from the sync.Pool is
// its only user, and the actor never looks at it.
type coreHints struct {
	round *round // that the hints are of
	core  uint32
	idle  [classes][]*lease
}

// hintsFor gives the calling core's hints, emptied if they are of another round. The caller must put them back.
func (t *Table) hintsFor(r *round) *coreHints {
	c, _ := t.byCore.Get().(*coreHints)
	if c == nil {
		c = &coreHints{core: t.cores.Add(1) % creditCores}
	}
	if c.round != r {
		c.round = r
		for class := range c.idle {
			clear(c.idle[class])
			c.idle[class] = c.idle[class][:0]
		}
	}
	return c
}

// IsOpen reports whether TakeOfSize may succeed.
func (t *Table) IsOpen() bool { return t.round.Load() != nil }

// TakeOfSize gives a handle to so many bytes of an idle block of a device, or 0.
func (t *Table) TakeOfSize(size int) (key ledger.Key) {
	r := t.round.Load()
	if r == nil || uint(size-1) >= mostSize || t.Posted.Load() != 0 {
		return 0
	}
	class, _ := classOf(size)
	c := t.hintsFor(r)
	if idle := c.idle[class]; len(idle) > 0 && r.take(c.core, int64(size)) {
		for ; key == 0 && len(idle) > 0; idle = idle[:len(idle)-1] {
			key = idle[len(idle)-1].take(uint32(size))
		}
		c.idle[class] = idle
		if key == 0 {
			r.give(c.core, int64(size))
		}
	}
	t.byCore.Put(c)
	return key
}

// keep follows the free of a device's lease: it returns the credit, and leaves a hint.
func (t *Table) keep(l *lease, size int64) {
	c := t.hintsFor(l.round)
	l.round.give(c.core, size)
	c.idle[l.class] = append(c.idle[l.class], l)
	t.byCore.Put(c)
}
