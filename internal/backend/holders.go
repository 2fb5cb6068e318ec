package backend

import (
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/slots"
)

// ListedHandle is a Holding, as an actor lists them a page at a time.
type ListedHandle struct {
	Holding
	Lineage
	Block      ledger.BlockID
	Handles    int    // that its block has
	NoteNumber uint32 // a hint: handles that have the same Note mostly share it
	Site       uintptr
	Lazy       bool
}

// Tally sums handles by their Hold, and draws their blocks on the address map. A map of holds would be slow with a million
// tags, so Tally goes by a note's number first, and uses a map only for holds that share one.
type Tally struct {
	report *Report
	strip  *strip
	// These two have one more than an index in the report's Holders.
	newest    slots.List[int] // by the number of a note
	displaced map[Hold]int
	seen      map[ledger.BlockID]bool // of the blocks with several handles
}

// NewTally fills in the Holders and the AddressMap of a report that has its Layout.
func NewTally(r *Report) *Tally {
	t := &Tally{report: r, strip: newStrip(r.Layout.Ranges), displaced: map[Hold]int{}, seen: map[ledger.BlockID]bool{}}
	for _, block := range r.Layout.Held {
		t.strip.paint(block.Addr, block.Size, func(cell *Cell, bytes int64) { cell.Cached += bytes })
	}
	r.AddressMap = t.strip.AddressMap
	return t
}

// Add counts a handle.
func (t *Tally) Add(h *ListedHandle) {
	holder := t.holderOf(h)
	holder.Buffers++
	if h.Since.Before(holder.Since) {
		holder.Since = h.Since
	}
	if h.Lazy {
		return
	}
	parts := max(h.Handles, 1)
	holder.Bytes += int64(h.Size / parts)
	if t.seen[h.Block] {
		return
	}
	if parts > 1 {
		t.seen[h.Block] = true
	}
	holder.Bytes += int64(h.Size % parts)
	if h.Count != ledger.NoCount {
		return // it has no address
	}
	t.strip.paint(h.Site, h.Size, func(cell *Cell, bytes int64) { cell.Live, cell.Cached = cell.Live+bytes, max(cell.Cached-bytes, 0) })
}

func (t *Tally) holderOf(h *ListedHandle) *Holder {
	r, newest := t.report, t.newest.Reach(h.NoteNumber)
	if *newest != 0 && r.Holders[*newest-1].Hold != h.Hold {
		t.displaced[r.Holders[*newest-1].Hold] = *newest
		*newest = t.displaced[h.Hold]
	}
	if *newest == 0 {
		r.Holders = append(r.Holders, Holder{Hold: h.Hold, Lineage: h.Lineage, Since: h.Since})
		*newest = len(r.Holders)
	}
	return &r.Holders[*newest-1]
}
