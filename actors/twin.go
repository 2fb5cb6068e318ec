package actors

import (
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/checks"
)

// twin is the allocator of a device with checks on. Guards and held-back memory must not change what fits, so each buffer
// is placed twice. The usual allocator places it exactly as it would have, under the limit, and that block is never
// touched. The bytes live in a second block, with room for the guard, which no budget counts.
type twin struct {
	counted, real allocator
	uncounted     budget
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

func newTwin(counted allocator, b *budget, keepAlignment bool) (*twin, error) {
	t := &twin{counted: counted, uncounted: newBudget(b.device), book: b.desk.Checks(), keepAlignment: keepAlignment}
	t.countedAs = map[uintptr]core.Block{}
	t.uncounted.desk, t.uncounted.limit = b.desk, 3*b.limit+2*mostHeldBytes // a guard can double a tiny buffer
	var err error
	t.real, err = defaultAllocator(&t.uncounted)
	return t, err
}

func (t *twin) AllocAligned(size, alignment int) (core.Block, error) {
	counted, err := t.counted.AllocAligned(size, alignment)
	if err != nil {
		return core.Block{}, errors.Join(err, t.holdBackAtMost(0))
	}
	if t.keepAlignment {
		alignment = max(alignment, int(min(counted.Addr&-counted.Addr, mostKeptAlignment)))
	}
	unit := t.uncounted.info.Alignment
	size = (size + checks.GuardSize + unit - 1) &^ (unit - 1)
	block, err := t.real.AllocAligned(size, alignment)
	if errors.Is(err, core.ErrOutOfMemory) && t.holdBackAtMost(0) == nil {
		block, err = t.real.AllocAligned(size, alignment)
	}
	if err != nil {
		return core.Block{}, errors.Join(err, t.counted.Free(counted))
	}
	t.countedAs[block.Addr] = counted
	return block, nil
}

func (t *twin) Free(block core.Block) error {
	counted := t.countedAs[block.Addr]
	delete(t.countedAs, block.Addr)
	t.heldBack, t.heldBytes = append(t.heldBack, block), t.heldBytes+block.Size
	return errors.Join(t.counted.Free(counted), t.holdBackAtMost(max(mostHeldBytes, block.Size)))
}

func (t *twin) holdBackAtMost(bytes int) (err error) {
	for t.heldBytes > bytes || len(t.heldBack) > mostHeldBlocks {
		oldest := t.heldBack[0]
		t.heldBack, t.heldBytes = t.heldBack[1:], t.heldBytes-oldest.Size
		t.book.Forget(oldest.Addr)
		err = errors.Join(err, t.real.Free(oldest))
	}
	return err
}

func (t *twin) Flush() error {
	return errors.Join(t.holdBackAtMost(0), t.real.Flush(), t.counted.Flush())
}
