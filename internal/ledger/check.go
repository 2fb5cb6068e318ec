package ledger

import (
	"cmp"
	"fmt"
)

// Check reports the first invariant that does not hold. It reads everything, so it is for tests.
func (l *Ledger) Check() error {
	handles := make([]uint32, l.blocks.Len())
	noted := map[noteID]noteEntry{}
	owned := 0
	for slot := range uint32(l.handles.Len()) {
		h := l.handles.At(slot)
		if h.block == 0 {
			continue
		}
		if h.generation%2 == 0 {
			return fmt.Errorf("the live handle in slot %d has an even generation", slot)
		}
		handles[h.block]++
		if h.owner != 0 {
			owned++
		}
		if h.note != 0 {
			sum := noted[h.note]
			noted[h.note] = noteEntry{l.notes.get(h.note), sum.handles + 1, sum.bytes + int64(l.Block(h.block).Size)}
		}
	}
	for slot := range uint32(l.lingersFor.Len()) {
		id := *l.lingersFor.At(slot)
		if id == 0 {
			continue
		}
		if b := l.Block(id); !b.IsFreed() || !b.IsPinned() || b.lingering != slot {
			return fmt.Errorf("slot %d wrongly lingers for block %d", slot, id)
		}
		if note := l.handles.At(slot).note; note != 0 {
			noted[note] = noteEntry{l.notes.get(note), noted[note].handles + 1, noted[note].bytes}
		}
	}
	return cmp.Or(l.checkRosters(), l.checkBlocks(handles), l.checkOwners(owned), l.notes.check(noted))
}

func (l *Ledger) checkBlocks(handles []uint32) error {
	unused := map[BlockID]bool{0: true}
	for _, id := range l.unusedBlocks {
		if unused[id] {
			return fmt.Errorf("block %d is unused twice", id)
		}
		unused[id] = true
	}
	for id := range l.blocks.Len() {
		b := l.Block(BlockID(id))
		if b.handles != handles[id] || unused[BlockID(id)] != (b.handles+b.pins == 0) {
			return fmt.Errorf("block %d (unused: %t) counts %d handles and %d pins, and has %d handles",
				id, unused[BlockID(id)], b.handles, b.pins, handles[id])
		}
	}
	return nil
}

func (l *Ledger) checkRosters() error {
	for budget := range uint32(l.rosters.byBudget.Len()) {
		roster := l.rosters.byBudget.At(budget)
		for index := 1; index < roster.Bound(); index++ {
			if slot := roster.At(uint32(index)).number; slot != 0 && l.Block(l.listedIn(slot)).Budget == 0 {
				return fmt.Errorf("slot %d is in the roster of budget %d, and has no block in a share or claim", slot, budget)
			}
		}
	}
	return nil
}

func (l *Ledger) checkOwners(owned int) error {
	for owner := range Owner(l.owned.Len()) {
		for prev, slot := uint32(0), *l.linkAfter(0, owner); slot != 0; prev, slot = slot, l.handles.At(slot).next {
			h := l.handles.At(slot)
			if h.owner != owner || h.prev != prev {
				return fmt.Errorf("slot %d is wrongly in the list of owner %d", slot, owner)
			}
			if h.block != 0 { // it is no bookmark
				owned--
			}
		}
	}
	if owned != 0 {
		return fmt.Errorf("%d handles are missing from their owners' lists", owned)
	}
	return nil
}

func (n *notes) check(want map[noteID]noteEntry) error {
	if len(n.ids) != len(want) || n.entries.Len() != len(want) {
		return fmt.Errorf("%d notes are kept, and %d are in use", len(n.ids), len(want))
	}
	for id, entry := range want {
		if kept := *n.entries.At(uint32(id)); kept != entry || n.ids[entry.Note] != id {
			return fmt.Errorf("note %d is %+v, and its handles add up to %+v", id, kept, entry)
		}
	}
	return nil
}
