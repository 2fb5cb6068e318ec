package lending

import (
	"slices"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// This file decides which bytes of a new block must be cleared.
//
// A buffer in a share or claim never shows bytes that were written outside it, and a Zeroed buffer shows only zeros. To clear all of
// each would double the cost of filling it. So the source remembers which free memory is still zero, and which was last written by
// a given budget, and only the rest is dirty. Say that a share frees 1 MiB and then asks for 2 MiB at the same address: only the
// second half is dirty, and none of it if its pages are fresh from the kernel.
//
// Bytes move outside the turns, so a block goes from Dirty, through Clearing, to clean. Only a block that got that far is
// remembered as its budget's own when it is freed. One that was Uninitialized and had dirty bytes is Foreign, and is not.

// dirt is the dirty bytes of a block, where those are not simply all.
type dirt struct {
	parts []core.Block
	from  int // the size that the block had before it grew, or 0. The bytes below are its holder's
}

// inspects reports whether it matters to a request what its memory holds.
func inspects(in *admission.Budget, r *request.Request) bool {
	return r.Zeroed || in.Slot != 0 && r.Count == ledger.NoCount
}

// inspect finds the dirty bytes of a block from an offset on, once it has its memory. It notes in the request if there are any.
func (b *Books) inspect(in *admission.Budget, r *request.Request, id ledger.BlockID, from int) {
	block, mayShow := b.Ledger.Block(id), in.Serial
	if r.Zeroed {
		mayShow = 0
	}
	b.parts = b.Source.Inspect(b.parts[:0], block, from, mayShow)
	isResize := r.Resizes != 0
	if block.Arriving { // the memory that it will get is not known yet
		b.parts = append(b.parts[:0], core.Block{Addr: block.Addr() + uintptr(from), Size: block.Size - from})
	}
	if isResize && b.Ledger.BlockOf(r.Resizes).Foreign {
		block.Foreign = true // it gets the bytes of that block
	}
	switch isWhole := len(b.parts) == 1 && b.parts[0].Size == block.Size; {
	case r.Uninitialized && !r.Zeroed:
		block.Foreign = block.Foreign || len(b.parts) > 0 || isResize && !r.InPlace
	case isResize: // the old handle stays in use meanwhile, so the Resize does the clearing, and nobody waits for it
		block.Clearing, r.Dirty, b.dirt[id] = true, true, dirt{slices.Clone(b.parts), from}
	case isWhole:
		block.Dirty, r.Dirty = true, true
	case len(b.parts) > 0:
		block.Dirty, r.Dirty, b.dirt[id] = true, true, dirt{parts: slices.Clone(b.parts)}
	}
}

// BeginClearing gives what must be cleared of a block, and must lead to EndClearing.
func (b *Books) BeginClearing(id ledger.BlockID) transfer.Dirt {
	block := b.Ledger.Block(id)
	if !block.Dirty && !block.Clearing {
		return transfer.Dirt{}
	}
	block.Dirty, block.Clearing = false, true
	found, isPart := b.dirt[id]
	return transfer.Dirt{Whole: !isPart, Parts: found.parts}
}

// EndClearing records whether the bytes were cleared. After a failure the next use of the block tries again.
func (b *Books) EndClearing(id ledger.BlockID, cleared bool) {
	block := b.Ledger.Block(id)
	switch {
	case !block.Clearing:
	case cleared:
		b.forgetDirt(id)
	case b.dirt[id].from > 0: // the Resize fails, and gives the new bytes back
		block.Foreign = true
		b.forgetDirt(id)
	default:
		block.Dirty = true
		b.forgetDirt(id) // so the whole block is dirty
	}
	block.Clearing = false
}

func (b *Books) forgetDirt(id ledger.BlockID) {
	if len(b.dirt) > 0 {
		delete(b.dirt, id)
	}
}

// Visible gives how many bytes of a block a message may name. Those that a Resize has yet to clear are left out.
func (b *Books) Visible(id ledger.BlockID) int {
	if b.Ledger.Block(id).Arriving {
		return 0
	}
	if block := b.Ledger.Block(id); !block.Clearing || b.dirt[id].from == 0 {
		return block.Size
	}
	return b.dirt[id].from
}

// vacate tells the source whose bytes a part of a block has, just before it takes that back.
func (b *Books) vacate(block *ledger.Block, from, to int) {
	if block.Budget != 0 && block.IsCounted() && block.Memory.HasBytes() && !block.Dirty && !block.Clearing && !block.Foreign {
		b.Tenants.Vacate(core.Block{Addr: block.Addr() + uintptr(from), Size: to - from}, b.Budgets.Of(block).Serial)
	}
}
