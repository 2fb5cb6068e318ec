package ledger

import (
	"fmt"
	"strings"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/slots"
)

// Note is what is remembered about a handle, for reports.
type Note struct {
	Tag   string
	Stack callstack.Stack
}

// noteID names a Note. 0 is the empty one.
type noteID uint32

type noteEntry struct {
	Note
	handles int
	bytes   int64
}

// notes keeps each distinct Note once, for as long as a handle has it.
type notes struct {
	entries slots.Table[noteEntry]
	ids     map[Note]noteID

	tagBytes int
	large    [8]noteID // among very many notes: some that were large when they last grew
	lookFrom int       // and where the next look at the others begins

	largestTags LargestTags
	reuses      int // how many more times largestTags is given without a fresh look
}

func newNotes() notes { return notes{ids: map[Note]noteID{}} }

func (n *notes) get(id noteID) Note {
	if id == 0 {
		return Note{}
	}
	return n.entries.At(uint32(id)).Note
}

func (n *notes) add(note Note, size int) noteID {
	id, known := n.ids[note]
	if !known {
		id = noteID(n.entries.Add(noteEntry{Note: note}))
		n.ids[note] = id
		n.tagBytes += len(note.Tag)
	}
	entry := n.entries.At(uint32(id))
	entry.handles++
	entry.bytes += int64(size)
	if len(n.ids) > notesInALook {
		n.nominate(id)
	}
	return id
}

// A look for the largest tags reads this many notes, so that a refusal is quick.
const notesInALook = 1024

// nominate keeps a note among the large ones, in place of a smaller.
func (n *notes) nominate(id noteID) {
	bytes := func(id noteID) int64 { return n.entries.At(uint32(id)).bytes }
	smallest := 0
	for i, other := range n.large {
		if other == id {
			return
		}
		if bytes(other) < bytes(n.large[smallest]) {
			smallest = i
		}
	}
	if bytes(id) > bytes(n.large[smallest]) {
		n.large[smallest] = id
	}
}

// look visits all the notes, or the large ones if there are very many. Notes that are gone may be among them.
func (n *notes) look(visit func(*noteEntry)) {
	if n.entries.Bound() <= notesInALook {
		for id := 1; id < n.entries.Bound(); id++ {
			visit(n.entries.At(uint32(id)))
		}
		return
	}
	if len(n.ids) <= notesInALook {
		for _, id := range n.ids {
			visit(n.entries.At(uint32(id)))
		}
		return
	}
	for range notesInALook {
		n.lookFrom = (n.lookFrom + 1) % n.entries.Bound()
		n.nominate(noteID(n.lookFrom))
	}
	for _, id := range n.large {
		visit(n.entries.At(uint32(id)))
	}
}

// TagBytes sums the lengths of the tags that are kept.
func (l *Ledger) TagBytes() int { return l.notes.tagBytes }

func (n *notes) remove(id noteID, size int) {
	entry := n.entries.At(uint32(id))
	entry.bytes -= int64(size)
	entry.handles--
	if entry.handles == 0 {
		delete(n.ids, entry.Note)
		n.tagBytes -= len(entry.Tag)
		n.entries.Remove(uint32(id))
	}
}

// LargestTags is the tags that hold the most bytes, largest first. Places that are not needed are zero.
type LargestTags [3]tagTotal

type tagTotal struct {
	tag   string
	bytes int64
}

func (t *LargestTags) add(total tagTotal) {
	for i := range t {
		if total.bytes > t[i].bytes || total.bytes == t[i].bytes && total.tag < t[i].tag {
			t[i], total = total, t[i]
		}
	}
}

// String gives the tags with their bytes.
func (t LargestTags) String() string {
	var named []string
	for _, total := range t {
		if total.bytes > 0 {
			named = append(named, fmt.Sprintf("%.80q %d", total.tag, total.bytes))
		}
	}
	return strings.Join(named, ", ")
}

// LargestTagsIn names the largest tags in a budget and those inside it, for a refusal. Notes are shared by all budgets, so in a share or claim it
// sums handles instead, and to be quick only the first few.
func (l *Ledger) LargestTagsIn(in *admission.Budget) (largest LargestTags) {
	if in.Slot == 0 {
		return l.LargestTags()
	}
	const handlesInALook = 256
	byTag := map[string]int64{}
	handles, _ := l.Page(in, 1, 1+handlesInALook)
	for key, id := range handles {
		if tag, block := l.Note(key).Tag, l.Block(id); tag != "" && !block.IsFreed() {
			byTag[tag] += int64(block.notedSize())
		}
	}
	for tag, bytes := range byTag {
		largest.add(tagTotal{tag, bytes})
	}
	return largest
}

// LargestTags is for the text of a refusal. A refusal must be quick, so among many tags one look serves several calls.
func (l *Ledger) LargestTags() LargestTags {
	const notesPerCall = 16
	n := &l.notes
	n.reuses = min(n.reuses, len(n.ids)/notesPerCall)
	if n.reuses > 0 {
		n.reuses--
		return n.largestTags
	}
	n.largestTags, n.reuses = LargestTags{}, min(len(n.ids), notesInALook)/notesPerCall
	var byTag map[string]int64 // only with stacks can a tag have several notes
	n.look(func(entry *noteEntry) {
		switch {
		case entry.Tag == "" || entry.bytes <= 0:
		case byTag == nil && entry.Stack == (callstack.Stack{}):
			n.largestTags.add(tagTotal{entry.Tag, entry.bytes})
		case byTag == nil:
			byTag = map[string]int64{entry.Tag: entry.bytes}
		default:
			byTag[entry.Tag] += entry.bytes
		}
	})
	for tag, bytes := range byTag {
		n.largestTags.add(tagTotal{tag, bytes})
	}
	return n.largestTags
}
