package memory

import (
	"cmp"
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/checks"
)

// guardedAllocator is the allocator of a device with checks on. Guards and held-back memory must not change what fits, so each buffer
// is placed twice. The usual allocator places it exactly as it would have, under the limit, and that block is never
// touched. The bytes live in a second block, with room for the guard, which no budget counts.
type guardedAllocator struct {
	counted, real resizer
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

func newGuardedAllocator(counted resizer, d *driver, book *checks.Book, keepAlignment bool) (*guardedAllocator, error) {
	g := &guardedAllocator{counted: counted, uncounted: newDriver(d.device), book: book, keepAlignment: keepAlignment}
	g.countedAs = map[uintptr]core.Block{}
	g.uncounted.onEnd = func() {}
	g.uncounted.post, g.uncounted.limit = d.post, 3*d.limit+2*mostHeldBytes // a guard can double a tiny buffer
	var err error
	g.real, err = newPlacement(&g.uncounted)
	return g, err
}

func (g *guardedAllocator) Alloc(size, most, alignment int) (core.Block, error) {
	counted, err := g.counted.Alloc(size, most, alignment)
	if err != nil {
		return core.Block{}, cmp.Or(g.holdBackAtMost(0), err)
	}
	if g.keepAlignment {
		alignment = max(alignment, int(min(counted.Addr&-counted.Addr, mostKeptAlignment)))
	}
	block, err := g.placeReal(size, most, alignment)
	if err != nil {
		return core.Block{}, errors.Join(err, g.counted.Free(counted))
	}
	g.countedAs[block.Addr] = counted
	return block, nil
}

func (g *guardedAllocator) withGuard(size int) int {
	unit := g.uncounted.info.Alignment
	return (size + checks.GuardSize + unit - 1) & -unit
}

func (g *guardedAllocator) placeReal(size, most, alignment int) (core.Block, error) {
	if most > 0 {
		most = g.withGuard(most)
	}
	block, err := g.real.Alloc(g.withGuard(size), most, alignment)
	if errors.Is(err, core.ErrOutOfMemory) && g.Flush() == nil { // in a file, the untouched blocks take room too
		block, err = g.real.Alloc(g.withGuard(size), most, alignment)
	}
	return block, err
}

// resize grows the counted block in place or not at all. The real one lies among other neighbours, so it may have to move.
func (g *guardedAllocator) resize(block core.Block, size, alignment int, mayMove bool) (core.Block, error) {
	before := g.countedAs[block.Addr]
	counted, err := g.counted.Resize(before, size)
	if err != nil {
		return block, err
	}
	resized, err := g.real.Resize(block, g.withGuard(size))
	if err != nil && mayMove {
		resized, err = g.placeReal(size, 0, alignment)
	}
	if err != nil {
		_, undoErr := g.counted.Resize(counted, before.Size)
		return block, errors.Join(err, undoErr)
	}
	delete(g.countedAs, block.Addr)
	g.countedAs[resized.Addr] = counted
	if resized.Addr != block.Addr {
		host := g.uncounted.device.(devices.HostMemory)
		copy(host.Bytes(resized.Addr, resized.Size), host.Bytes(block.Addr, block.Size))
		g.book.Return(block.Addr)
		g.heldBack, g.heldBytes = append(g.heldBack, block), g.heldBytes+block.Size
	}
	return resized, nil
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
