// Package report has the snapshots that an actor gives of itself, for leak errors, the page and the metrics.
package report

import (
	"slices"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// Usage is an actor's memory, in bytes. A pool reserves the buffers that it has, and its limit is Max of them.
type Usage struct{ Allocated, Reserved, Limit int64 }

// Holder is the live handles that have one tag and stack.
type Holder struct {
	ledger.Note
	Buffers int
	Bytes   int64 // each block counts once, for one of its handles
}

// Cell is one of the equal parts of a device's addresses. What is neither live nor cached was given back.
type Cell struct{ Live, Cached int64 }

// AddressMap is a device's addresses, from the lowest that it has used to the highest.
type AddressMap struct {
	CellBytes int64
	Cells     []Cell
}

// Report is what there is to see of an actor and its pools.
type Report struct {
	Name string
	Kind string // device, share, claim, pool or queue
	Usage
	Min          int64 // of a share
	Waiters      int
	WaitingBytes int64
	OldestWait   time.Duration
	Waited       time.Duration // by all the requests whose wait has ended
	Refusals     int64         // answers of core.ErrOutOfMemory
	Pools        []Report
	Shares       []Report // the named ones, at any depth
	Claims       Claims   // at any depth

	// These are there only in a detailed report, which reads every handle.
	Oldest     []Waiter // up to MostWaiters of them
	Holders    []Holder
	AddressMap AddressMap
}

// Claims is the sums over some claims.
type Claims struct {
	Open, Waiters   int
	Allocated, Most int64
}

// Holding is a handle that is out.
type Holding struct {
	Place core.Place
	Size  int
	ledger.Note
	Budget      string     // the share or claim that it is in, if any
	Key         ledger.Key // 0 for a buffer of a pool
	RemoteStack string     // stands for the Stack of another process
}

// MostWaiters is how many waiters a Report lists.
const MostWaiters = 50

// Waiter is a request that waits for room.
type Waiter struct {
	Size int64
	ledger.Note
	RemoteStack string // stands for the Stack of another process
	Budget      string // the name of what it asked
	Priority    int
	Since       time.Time
}

// SortWaiters puts the oldest first.
func SortWaiters(waiters []Waiter) {
	slices.SortStableFunc(waiters, func(a, b Waiter) int { return a.Since.Compare(b.Since) })
}

// A Selection is the handles that a report is about.
type Selection struct {
	Ledger *ledger.Ledger
	// Covers reports whether a block is among them.
	Covers func(*ledger.Block) bool
	// Label gives the tag under which a live handle is reported, and Budget the name of a block's share or claim.
	Label  func(key ledger.Key, tag string) string
	Budget func(*ledger.Block) string
}

// Holdings lists the handles, but for those that pools answer for.
func (s Selection) Holdings(place core.Place) (out []Holding) {
	books := s.Ledger
	for key, id := range books.Handles() {
		if block := books.Block(id); !block.ForPool && s.Covers(block) {
			note := books.Note(key)
			note.Tag = s.Label(key, note.Tag)
			out = append(out, Holding{Place: place, Size: block.Size, Note: note, Budget: s.Budget(block), Key: key})
		}
	}
	return out
}

// Holders sums Holdings by note. It uses no map, because it runs in a turn and there may be a million tags. A note whose
// handles have several labels can come more than once.
func (s Selection) Holders() []Holder {
	books := s.Ledger
	_, notes := books.NoteNumber(0)
	all := make([]Holder, 0, notes)
	newest := make([]int, notes) // by the number of a note: one more than an index in all
	counted := make([]bool, books.BlockIDs())
	for key, id := range books.Handles() {
		block := books.Block(id)
		if block.ForPool || !s.Covers(block) {
			continue
		}
		number, _ := books.NoteNumber(key)
		note := books.Note(key)
		note.Tag = s.Label(key, note.Tag)
		if newest[number] == 0 || all[newest[number]-1].Note != note {
			all = append(all, Holder{Note: note})
			newest[number] = len(all)
		}
		holder := &all[newest[number]-1]
		holder.Buffers++
		if !counted[id] && !block.Lazy {
			holder.Bytes += int64(block.Size)
		}
		counted[id] = true
	}
	return all
}
