// Package ledger records which blocks an actor has lent, and to which handles. It is a plain state machine.
//
// A block is held by its handles and by its pins, and is spent when the last hold goes. A handle is named by a Key,
// whose generation tells it from every other handle that has used the same slot. The tables hold no pointers, so the
// collector never scans them.
package ledger

import (
	"iter"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/slots"
)

// Key names a handle: its slot, and an odd generation. The zero Key names none.
type Key uint64

func keyOf(slot, generation uint32) Key { return Key(generation)<<32 | Key(slot) }

// Slot is a small number that no other live handle has.
func (k Key) Slot() uint32 { return uint32(k) }

func (k Key) generation() uint32 { return uint32(k >> 32) }

// BlockID names a block while it is held. 0 names none.
type BlockID uint32

// Memory is what a source gave for a block.
type Memory struct {
	core.Block
	Item  uint32 // the source's own number for it, if it needs one
	Count Count
}

// Count says whether a block stands for memory that other code allocates. Such a block has a size, and no bytes.
type Count uint8

// The counts.
const (
	NoCount     Count = iota
	HeapCount         // that memory is on the Go heap
	NativeCount       // a C library has it
)

// HasBytes reports whether the memory is more than a count.
func (m *Memory) HasBytes() bool { return m.Count == NoCount }

// Block is memory that is lent.
type Block struct {
	Memory        Memory // zero while the block is lazy
	Size          int    // as requested
	Most          int    // that it may grow to without a move, or 0
	handles, pins uint32
	Mark          admission.Mark
	Budget        uint32 // the Slot of its share or claim, or 0
	primary       uint32 // the slot of the handle that its request gave, or of the one that has replaced that; or 0
	lingering     uint32 // the slot of its last handle, while it is freed and pinned; see listing.go
	// Entry is its number in the cache that its Budget is, or 0. The cache holds it by a pin.
	Entry uint32
	// AlignBits is the logarithm of the alignment asked for. The bytes start at the first such address in Memory.
	AlignBits uint8
	Lazy      bool // has no memory: not yet, or no longer
	Adopted   bool // its memory is somebody else's
	Idle      bool // it is an entry that nobody holds, and so counts in no budget
	Frozen    bool // it is an entry that has its bytes, which never change
	Spoiled   bool // stream work that may have written it has failed
	Watched   bool // something is to happen when its last pin goes
	ForPool   bool // lent to a pool, which answers for it
	Returning bool // is counted as freed and still pinned
	Leaving   bool // its bytes count as those of the block that is about to replace it
	Arriving  bool // it replaces another piece by piece, and has yet to get all its memory

	// These say what its bytes are; lending/clearing.go has the rules.
	Dirty    bool // some must be cleared before anybody sees them, and nobody has begun to
	Clearing bool // they are being cleared
	Foreign  bool // some were written outside its budget, and were left so

	// These are its options, with which it also grows. Those that take more room are kept apart, if it has any.
	Zeroed, Uninitialized, Spare, HasExtras bool
}

// IsFreed reports that the block has no handle left.
func (b *Block) IsFreed() bool { return b.handles == 0 }

// IsCounted reports whether the block has memory under the limit.
func (b *Block) IsCounted() bool { return !b.Lazy && !b.Adopted && !b.Idle }

// notedSize is what a block adds to its tag in a refusal, in which adopted memory plays no part.
func (b *Block) notedSize() int {
	if b.Adopted {
		return 0
	}
	return b.Size
}

// Handles counts the block's live handles.
func (b *Block) Handles() int { return int(b.handles) }

// Pins counts the block's pins, but for that of its cache.
func (b *Block) Pins() int { return int(b.pins) - int(min(b.Entry, 1)) }

// IsPinned reports whether a copy or stream work uses the block.
func (b *Block) IsPinned() bool { return b.Pins() > 0 }

// Alignment gives the alignment that was asked for.
func (b *Block) Alignment() int { return 1 << (b.AlignBits % 64) }

// Addr gives the address of the block's first byte.
func (b *Block) Addr() uintptr { return b.Memory.Addr + -b.Memory.Addr&uintptr(b.Alignment()-1) }

type handle struct {
	generation uint32 // odd while live
	block      BlockID
	note       noteID
	owner      Owner
	prev, next uint32 // in the owner's list
}

// Ledger is the books of one actor. Its handles and blocks are in no slots.Table, because they must stay readable once removed.
type Ledger struct {
	handles      slots.List[handle]
	blocks       slots.List[Block]
	unusedSlots  []uint32
	unusedBlocks []BlockID
	owned        slots.List[uint32] // by Owner: its first slot
	notes        notes
	addresses    *addressIndex // nil until somebody looks for an address

	// These are for reports, and stay empty in a ledger that has no use for them.
	rosters    Rosters             // of slots
	since      slots.List[int64]   // by slot: Unix nanoseconds, since a time.Time holds a pointer
	lingersFor slots.List[BlockID] // by slot
}

// New returns an empty ledger.
func New() Ledger {
	l := Ledger{notes: newNotes()}
	l.handles.Lengthen() // slot 0 and block 0 stand for none
	l.blocks.Lengthen()
	return l
}

// Held counts the blocks that have a handle or a pin.
func (l *Ledger) Held() int { return l.blocks.Len() - 1 - len(l.unusedBlocks) }

// Block gives a held block.
func (l *Ledger) Block(id BlockID) *Block { return l.blocks.At(uint32(id)) }

// Add records a block, to which the caller must Issue a handle.
func (l *Ledger) Add() (BlockID, *Block) {
	var id BlockID
	if last := len(l.unusedBlocks) - 1; last >= 0 {
		id, l.unusedBlocks = l.unusedBlocks[last], l.unusedBlocks[:last]
		*l.Block(id) = Block{}
	} else {
		id = BlockID(l.blocks.Lengthen())
	}
	l.Placed(id)
	return id, l.Block(id)
}

// Pin keeps a block that is held from being spent, until Unpin.
func (l *Ledger) Pin(id BlockID) { l.Block(id).pins++ }

// Unpin undoes Pin. A block that is spent can be read until the next Add.
func (l *Ledger) Unpin(id BlockID) (spent bool) {
	b := l.Block(id)
	b.pins--
	if b.handles > 0 || b.pins > 0 {
		return false
	}
	l.Unlist(id)
	l.unusedBlocks = append(l.unusedBlocks, id)
	return true
}

// Issue makes a handle that holds a block.
func (l *Ledger) Issue(id BlockID, note Note, owner Owner) Key {
	slot := l.takeSlot()
	h := l.handles.At(slot)
	h.generation++
	h.block, h.note, h.owner = id, 0, owner
	b := l.Block(id)
	if b.handles++; b.handles == 1 {
		b.primary = slot
	}
	if note != (Note{}) {
		h.note = l.notes.add(note, b.notedSize())
	}
	if owner != 0 {
		l.link(slot)
	}
	return keyOf(slot, h.generation)
}

func (l *Ledger) key(slot uint32) Key { return keyOf(slot, l.handles.At(slot).generation) }

// Find gives the block of a live handle, or 0.
func (l *Ledger) Find(k Key) BlockID {
	if l.handles.Has(k.Slot()) {
		if h := l.handles.At(k.Slot()); h.generation == k.generation() {
			return h.block
		}
	}
	return 0
}

// BlockOf gives the block of a live handle, or else the block 0, in which nothing is set.
func (l *Ledger) BlockOf(k Key) *Block { return l.Block(l.Find(k)) }

// Note gives what was noted of a live handle.
func (l *Ledger) Note(k Key) Note { return l.notes.get(l.handles.At(k.Slot()).note) }

// SetGeneration makes a key the live one of its slot, which has one of no later generation.
func (l *Ledger) SetGeneration(k Key) BlockID {
	h := l.handles.At(k.Slot())
	h.generation = k.generation()
	return h.block
}

// SetSize changes the size of a block that has no other handle.
func (l *Ledger) SetSize(k Key, size int) {
	h := l.handles.At(k.Slot())
	if h.note != 0 {
		l.notes.entries.At(uint32(h.note)).bytes += int64(size - l.Block(h.block).Size)
	}
	l.Block(h.block).Size = size
}

// NoteNumber gives a small number that live handles share if they have the same Note.
func (l *Ledger) NoteNumber(k Key) uint32 { return uint32(l.handles.At(k.Slot()).note) }

// Retire ends a live handle, and gives its owner. A block that is spent can be read until the next Add.
func (l *Ledger) Retire(k Key) (owner Owner, spent bool) {
	slot := k.Slot()
	h := l.handles.At(slot)
	if h.owner != 0 {
		l.unlink(slot)
	}
	id := h.block
	b := l.Block(id)
	h.block = 0
	h.generation++
	b.handles--
	if b.primary == slot {
		b.primary = 0
	}
	if b.handles == 0 && b.pins > 0 {
		l.linger(slot, id)
		return h.owner, false
	}
	if h.note != 0 {
		l.notes.remove(h.note, b.notedSize())
	}
	if b.Budget != 0 {
		l.rosters.Remove(slot)
	}
	l.recycle(slot)
	if b.handles == 0 {
		l.unusedBlocks = append(l.unusedBlocks, id)
	}
	return h.owner, b.handles == 0
}

// recycle lets a slot be used again, unless its generations have run out and wrapped to 0: no stale key may come back to life.
func (l *Ledger) recycle(slot uint32) {
	if l.handles.At(slot).generation != 0 {
		l.unusedSlots = append(l.unusedSlots, slot)
	}
}

// Blocks yields each block that is held.
func (l *Ledger) Blocks() iter.Seq[*Block] {
	return func(yield func(*Block) bool) {
		for id := range BlockID(l.blocks.Len()) {
			if b := l.Block(id); b.handles+b.pins > 0 && !yield(b) {
				return
			}
		}
	}
}

func (l *Ledger) takeSlot() (slot uint32) {
	if last := len(l.unusedSlots) - 1; last >= 0 {
		slot, l.unusedSlots = l.unusedSlots[last], l.unusedSlots[:last]
		return slot
	}
	return l.handles.Lengthen()
}

// LendSlot sets a slot aside for handles that are made without a turn, until TakeSlotBack. It gives a key of it that has ended.
func (l *Ledger) LendSlot() Key {
	slot := l.takeSlot()
	l.handles.At(slot).generation++
	return l.key(slot)
}

// TakeSlotBack is told the slot's last key. That is a live handle of a block from now on, unless the block is 0.
func (l *Ledger) TakeSlotBack(last Key, id BlockID) {
	*l.handles.At(last.Slot()) = handle{generation: last.generation(), block: id}
	if id != 0 {
		l.Block(id).handles++
		l.Block(id).primary = last.Slot()
		return
	}
	l.handles.At(last.Slot()).generation++
	l.recycle(last.Slot())
}
