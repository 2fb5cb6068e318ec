package blockio

import (
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
)

// PinnedBy names what pins a block, for reports, or is empty if nothing does. A stream goes before a copy, which mostly waits for it.
func (bs *Blocks) PinnedBy(id ledger.BlockID) string {
	block := bs.books.Ledger.Block(id)
	if !block.IsPinned() {
		return ""
	}
	switch w := bs.Works.oneOn(id); {
	case w != nil:
		return w.Stream.Name()
	case block.Lazy:
		return "a write that waits for memory"
	case block.Clearing:
		return "its clearing"
	case block.Arriving || block.Leaving:
		return "the copy of a Resize"
	}
	return "a copy"
}

// oneOn gives some stream work that pins a block, or nil.
func (ws *Works) oneOn(id ledger.BlockID) *handle.Work {
	if !ws.uses.Has(uint32(id)) || ws.useAt(id).pins == 0 {
		return nil
	}
	// With several streams the last work may have ended, while an earlier one is stuck.
	if step := ws.blocks.stepsOn(id).inherited; step != nil && step.Work != nil {
		return step.Work
	}
	u := ws.useAt(id)
	for _, s := range u.allSpans() {
		if ws.pinned[s.work] != nil {
			return s.work
		}
	}
	return u.last
}
