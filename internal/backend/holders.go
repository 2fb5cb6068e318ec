package backend

import "github.com/allot/allot/internal/ledger"

// ListedHandle is a live handle, as an actor lists them a page at a time.
type ListedHandle struct {
	Holding
	Block      ledger.BlockID
	Handles    int // that its block has
	NoteNumber int // handles that have the same Note mostly share it
	Site       uintptr
	Lazy       bool
	ForPool    bool // a pool answers for it
}

// Tally sums handles by their note, and draws their blocks on the address map. A map of notes would be slow with a million
// tags, so Tally goes by a note's number, and the same note may appear in Holders more than once.
type Tally struct {
	report *Report
	strip  *strip
	newest []int  // by the number of a note: one more than an index in the report's Holders
	seen   []bool // by block
}

// NewTally fills in the Holders and the AddressMap of a report that has its Layout.
func NewTally(r *Report) *Tally {
	t := &Tally{report: r, strip: newStrip(r.Layout.Ranges)}
	for _, block := range r.Layout.Held {
		t.strip.paint(block.Addr, block.Size, func(cell *Cell, bytes int64) { cell.Cached += bytes })
	}
	r.AddressMap = t.strip.AddressMap
	return t
}

func at[T any](list *[]T, i int) *T {
	if missing := i + 1 - len(*list); missing > 0 {
		*list = append(*list, make([]T, missing)...)
	}
	return &(*list)[i]
}

// Add counts a handle.
func (t *Tally) Add(h *ListedHandle) {
	var bytes int
	if seen := at(&t.seen, int(h.Block)); !h.Lazy {
		bytes = h.Size / h.Handles
		if !*seen {
			bytes += h.Size % h.Handles
			t.strip.paint(h.Site, h.Size, func(cell *Cell, bytes int64) { cell.Live, cell.Cached = cell.Live+bytes, max(cell.Cached-bytes, 0) })
		}
		*seen = true
	}
	if h.ForPool {
		return
	}
	holders, newest := &t.report.Holders, at(&t.newest, h.NoteNumber)
	if *newest == 0 || (*holders)[*newest-1].Note != h.Note {
		*holders = append(*holders, Holder{Note: h.Note})
		*newest = len(*holders)
	}
	holder := &(*holders)[*newest-1]
	holder.Buffers++
	holder.Bytes += int64(bytes)
}
