package memory

import (
	"cmp"
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/checks"
)

// guardedAllocator is the allocator of a device with checks on. Guards and held-back memory must not change what fits, so each buffer
// is placed twice. The usual allocator places it exactly as it would have, under the limit, and that block is never
// touched. The bytes live in a second block, with room for the guard, which no budget counts.
type guardedAllocator struct {
	counted, real allocator
	uncounted     driver
	book          *checks.Book
	// A user's allocator may align more than it was asked to, and the program may rely on that.
	keepAlignment bool

	countedAs map[uintptr]core.Block // by real address
	heldBack  []core.Block           // oldest first
	heldBytes int
}

const (
	mostHeldBytes, mostHeldBlocks = 64 << 20, 4096
	mostKeptAlignment             = 2 << 20
)

func newGuardedAllocator(counted allocator, d *driver, book *checks.Book, keepAlignment bool) (*guardedAllocator, error) {
	g := &guardedAllocator{counted: counted, uncounted: newDriver(d.device), book: book, keepAlignment: keepAlignment}
	g.countedAs = map[uintptr]core.Block{}
	g.uncounted.post, g.uncounted.limit = d.post, 3*d.limit+2*mostHeldBytes // a guard can double a tiny buffer
	var err error
	g.real, err = defaultAllocator(&g.uncounted)
	return g, err
}

func (g *guardedAllocator) AllocAligned(size, alignment int) (core.Block, error) {
	counted, err := g.counted.AllocAligned(size, alignment)
	if err != nil {
		return core.Block{}, cmp.Or(g.holdBackAtMost(0), err)
	}
	if g.keepAlignment {
		alignment = max(alignment, int(min(counted.Addr&-counted.Addr, mostKeptAlignment)))
	}
	unit := g.uncounted.info.Alignment
	size = (size + checks.GuardSize + unit - 1) &^ (unit - 1)
	block, err := g.real.AllocAligned(size, alignment)
	if errors.Is(err, core.ErrOutOfMemory) && g.holdBackAtMost(0) == nil {
		block, err = g.real.AllocAligned(size, alignment)
	}
	if err != nil {
		return core.Block{}, errors.Join(err, g.counted.Free(counted))
	}
	g.countedAs[block.Addr] = counted
	return block, nil
}

func (g *guardedAllocator) Free(block core.Block) error {
	counted := g.countedAs[block.Addr]
	delete(g.countedAs, block.Addr)
	g.heldBack, g.heldBytes = append(g.heldBack, block), g.heldBytes+block.Size
	return errors.Join(g.counted.Free(counted), g.holdBackAtMost(max(mostHeldBytes, block.Size)))
}

func (g *guardedAllocator) holdBackAtMost(bytes int) (err error) {
	for g.heldBytes > bytes || len(g.heldBack) > mostHeldBlocks {
		oldest := g.heldBack[0]
		g.heldBack, g.heldBytes = g.heldBack[1:], g.heldBytes-oldest.Size
		g.book.Forget(oldest.Addr)
		err = errors.Join(err, g.real.Free(oldest))
	}
	return err
}

func (g *guardedAllocator) Flush() error {
	return errors.Join(g.holdBackAtMost(0), g.real.Flush(), g.counted.Flush())
}
