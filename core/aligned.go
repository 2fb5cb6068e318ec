package core

import "math"

// Aligned is an Allocator that aligns the blocks of another by padding them.
type Aligned struct {
	under     Allocator
	alignment int
	offsets   map[Block]int // how far each live block starts into the one below
}

// NewAligned aligns the blocks of under. An alignment that is no power of two is ErrInvalid.
func NewAligned(under Allocator, alignment int) (*Aligned, error) {
	if err := checkAlignment(alignment); err != nil {
		return nil, err
	}
	return &Aligned{under: under, alignment: alignment, offsets: map[Block]int{}}, nil
}

// Alloc implements Allocator. It asks below for size plus the alignment, and reports that minus the offset of the
// first aligned address. A sum that overflows is ErrTooLarge.
func (a *Aligned) Alloc(size int) (Block, error) {
	if a.under == nil {
		return Block{}, errUnmade
	}
	if size <= 0 {
		return Block{}, refuseSize(size)
	}
	if size > math.MaxInt-a.alignment {
		return Block{}, tooLargeToPad(size, a.alignment)
	}
	padded, err := a.under.Alloc(size + a.alignment)
	if err != nil {
		return Block{}, err
	}
	offset := int(-padded.Addr & uintptr(a.alignment-1))
	b := Block{Addr: padded.Addr + uintptr(offset), Size: padded.Size - offset}
	a.offsets[b] = offset
	return b, nil
}

// Free implements Allocator.
func (a *Aligned) Free(b Block) error {
	offset, live := a.offsets[b]
	if !live {
		return refuseBlock(b)
	}
	if err := a.under.Free(Block{Addr: b.Addr - uintptr(offset), Size: b.Size + offset}); err != nil {
		return err
	}
	delete(a.offsets, b)
	return nil
}

// Flush implements Allocator.
func (a *Aligned) Flush() error {
	if a.under == nil {
		return errUnmade
	}
	return a.under.Flush()
}
