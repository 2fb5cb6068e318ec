package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Note is what is remembered about a handle, for reports.
type Note struct {
	Tag   string
	Stack Stack
}

type noteID uint32

type noteEntry struct {
	Note
	handles int
	bytes   int64
}

// notes keeps each distinct Note once, for as long as a handle has it. Entry 0 is the empty Note.
type notes struct {
	entries []noteEntry
	ids     map[Note]noteID
	unused  []noteID

	largestTags string
	reuses      int // how many more times largestTags is given without a fresh look
}

func newNotes() notes { return notes{entries: make([]noteEntry, 1), ids: map[Note]noteID{}} }

func (n *notes) add(note Note, size int) noteID {
	id, known := n.ids[note]
	if !known {
		if last := len(n.unused) - 1; last >= 0 {
			id, n.unused = n.unused[last], n.unused[:last]
		} else {
			id, n.entries = noteID(len(n.entries)), append(n.entries, noteEntry{})
		}
		n.entries[id].Note, n.ids[note] = note, id
	}
	n.entries[id].handles++
	n.entries[id].bytes += int64(size)
	return id
}

func (n *notes) remove(id noteID, size int) {
	entry := &n.entries[id]
	entry.bytes -= int64(size)
	if entry.handles--; entry.handles == 0 {
		delete(n.ids, entry.Note)
		entry.Note = Note{}
		n.unused = append(n.unused, id)
	}
}

// LargestTags names the tags that hold the most bytes, for the text of a refusal. A refusal must be quick, so among
// very many tags one look serves several calls.
func (l *Ledger) LargestTags() string {
	const named, notesPerCall = 3, 64
	n := &l.notes
	if n.reuses = min(n.reuses, len(n.ids)/notesPerCall); n.reuses > 0 {
		n.reuses--
		return n.largestTags
	}
	totals := map[string]int64{}
	for note, id := range n.ids {
		if note.Tag != "" {
			totals[note.Tag] += n.entries[id].bytes
		}
	}
	tags := slices.SortedFunc(maps.Keys(totals), func(a, b string) int {
		return cmp.Or(cmp.Compare(totals[b], totals[a]), cmp.Compare(a, b))
	})
	tags = tags[:min(len(tags), named)]
	for i, tag := range tags {
		tags[i] = fmt.Sprintf("%.80q %d", tag, totals[tag])
	}
	n.largestTags, n.reuses = strings.Join(tags, ", "), len(n.ids)/notesPerCall
	return n.largestTags
}
