package ledger

// One step of a search enters this many blocks in the index, so that its turn is short.
const indexedAtOnce = 2048

// An addressIndex finds blocks by their addresses. Few programs need one, so it is made at the first search, and the hot calls only note
// which blocks it has yet to see. What it says may be out of date, and is checked.
type addressIndex struct {
	blocks map[uintptr]BlockID
	// It has yet to see the blocks in unseen, and those with an id from 1 up to unscanned.
	unseen    []BlockID
	unscanned BlockID
	searching bool // a search has further steps to take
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
	if isMostlyStale := len(index.unseen)+len(index.blocks) > 4*l.Held()+few; isMostlyStale && !index.searching {
		l.addresses = nil // the next search starts afresh
	}
}

// takeUnseen gives a block that the index has yet to see, or 0.
func (index *addressIndex) takeUnseen() (id BlockID) {
	if last := len(index.unseen) - 1; last >= 0 {
		id, index.unseen = index.unseen[last], index.unseen[:last]
	} else if index.unscanned > 0 {
		id = index.unscanned
		index.unscanned--
	}
	return id
}

// Replace has a new handle take the place of another of its block, for PrimaryAt.
func (l *Ledger) Replace(old, with Key) {
	if b := l.Block(l.Find(with)); l.Find(old) == l.Find(with) && b.primary == old.Slot() {
		b.primary = with.Slot()
	}
}

// PrimaryAt gives the handle that the request for the block at an address gave, or the one that has replaced that; or 0. Until the
// answer isSure, it must be called again.
func (l *Ledger) PrimaryAt(addr uintptr, addressOf func(*Block) uintptr) (_ Key, isSure bool) {
	if l.addresses == nil {
		l.addresses = &addressIndex{blocks: map[uintptr]BlockID{}, unscanned: BlockID(l.blocks.Len() - 1)}
	}
	index := l.addresses
	hasAddress := func(b *Block) bool { return b.handles+b.pins > 0 && !b.Lazy && b.Memory.HasBytes() }
	indexedAt := func(addr uintptr) *Block {
		if b := l.Block(index.blocks[addr]); hasAddress(b) && addressOf(b) == addr {
			return b
		}
		return nil
	}
	for range indexedAtOnce {
		id := index.takeUnseen()
		index.searching = id != 0
		if !index.searching {
			break
		}
		// Adopted memory may be the bytes of another block, and must not hide that one.
		if b := l.Block(id); hasAddress(b) && (!b.Adopted || indexedAt(addressOf(b)) == nil) {
			index.blocks[addressOf(b)] = id
		}
	}
	if b := indexedAt(addr); b != nil && !index.searching {
		return l.key(b.primary), true
	}
	return 0, !index.searching
}
