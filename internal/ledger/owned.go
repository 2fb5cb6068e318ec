package ledger

// This file keeps each owner's handles in a list, newest first.

// Owner names a list of handles. The actor chooses small numbers; 0 is nobody.
type Owner uint32

// OwnerOf gives the owner of a live handle.
func (l *Ledger) OwnerOf(k Key) Owner { return l.handles.At(k.Slot()).owner }

// SetOwner changes the owner of a live handle.
func (l *Ledger) SetOwner(k Key, owner Owner) {
	h := l.handles.At(k.Slot())
	if h.owner != 0 {
		l.unlink(k.Slot())
	}
	h.owner = owner
	if owner != 0 {
		l.link(k.Slot())
	}
}

func (l *Ledger) link(slot uint32) { l.linkBehind(0, slot) }

// linkBehind puts a slot in its owner's list behind the slot prev, or first if that is 0.
func (l *Ledger) linkBehind(prev, slot uint32) {
	h := l.handles.At(slot)
	link := l.linkAfter(prev, h.owner)
	h.prev, h.next, *link = prev, *link, slot
	if h.next != 0 {
		l.handles.At(h.next).prev = slot
	}
}

func (l *Ledger) unlink(slot uint32) {
	h := l.handles.At(slot)
	*l.linkAfter(h.prev, h.owner) = h.next
	if h.next != 0 {
		l.handles.At(h.next).prev = h.prev
	}
}

// linkAfter gives the link to what follows a slot in an owner's list. Slot 0 stands for the start of the list.
func (l *Ledger) linkAfter(slot uint32, owner Owner) *uint32 {
	if slot == 0 {
		return l.owned.Reach(uint32(owner))
	}
	return &l.handles.At(slot).next
}

// Owned gives one of an owner's handles, or 0.
func (l *Ledger) Owned(owner Owner) Key { return l.key(l.handleAfter(0, owner)) }

// handleAfter gives the slot of the next handle in an owner's list, past any bookmarks; or 0.
func (l *Ledger) handleAfter(slot uint32, owner Owner) uint32 {
	for {
		slot = *l.linkAfter(slot, owner)
		if slot == 0 || l.handles.At(slot).block != 0 {
			return slot
		}
	}
}

// A Bookmark goes through the handles that an owner had at one time, over many turns. It is a slot with no block in the owner's list,
// so it keeps its place whichever handles end, and those that come later are ahead of it.
type Bookmark uint32

// Bookmark begins that. Call NextOwned until it gives 0.
func (l *Ledger) Bookmark(owner Owner) Bookmark {
	slot := l.takeSlot()
	l.handles.At(slot).owner = owner
	l.link(slot)
	return Bookmark(slot)
}

// NextOwned moves a bookmark past the next handle, and gives that handle. At the end of the list it drops the bookmark, and gives 0.
func (l *Ledger) NextOwned(mark Bookmark) Key {
	slot := uint32(mark)
	next := l.handleAfter(slot, l.handles.At(slot).owner)
	l.unlink(slot)
	if next == 0 {
		l.unusedSlots = append(l.unusedSlots, slot)
	} else {
		l.linkBehind(next, slot)
	}
	return l.key(next)
}
