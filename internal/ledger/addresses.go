package ledger

// An addressIndex finds blocks by their addresses. Few programs need one, so it is made at the first search, and the hot calls only note
// which blocks it has yet to see. What it says may be out of date, and is checked.
type addressIndex struct {
	blocks map[uintptr]BlockID
	unseen []BlockID
}

// Placed notes that a block gets its memory, or another address, in this turn.
func (l *Ledger) Placed(id BlockID) {
	if l.addresses != nil {
		l.noteUnseen(id)
	}
}

func (l *Ledger) noteUnseen(id BlockID) {
	const few = 1024
	index := l.addresses
	index.unseen = append(index.unseen, id)
	if len(index.unseen)+len(index.blocks) > 4*l.Held()+few { // most is out of date, so the next search starts afresh
		l.addresses = nil
	}
}

// Replace has a new handle take the place of another of its block, for PrimaryAt.
func (l *Ledger) Replace(old, with Key) {
	if b := l.Block(l.Find(with)); l.Find(old) == l.Find(with) && b.primary == old.Slot() {
		b.primary = with.Slot()
	}
}

// PrimaryAt gives the handle that the request for the block at an address gave, or the one that has replaced that; or 0.
func (l *Ledger) PrimaryAt(addr uintptr, addressOf func(*Block) uintptr) Key {
	hasAddress := func(b *Block) bool { return b.handles+b.pins > 0 && !b.Lazy && b.Memory.HasBytes() }
	if l.addresses == nil {
		l.addresses = &addressIndex{blocks: map[uintptr]BlockID{}}
		for id := range BlockID(l.blocks.Len()) {
			l.addresses.unseen = append(l.addresses.unseen, id)
		}
	}
	index := l.addresses
	indexedAt := func(addr uintptr) *Block {
		if b := l.Block(index.blocks[addr]); hasAddress(b) && addressOf(b) == addr {
			return b
		}
		return nil
	}
	for _, id := range index.unseen {
		// Adopted memory may be the bytes of another block, and must not hide that one.
		if b := l.Block(id); hasAddress(b) && (!b.Adopted || indexedAt(addressOf(b)) == nil) {
			index.blocks[addressOf(b)] = id
		}
	}
	index.unseen = index.unseen[:0]
	if b := indexedAt(addr); b != nil && b.primary != 0 {
		return l.key(b.primary)
	}
	return 0
}
