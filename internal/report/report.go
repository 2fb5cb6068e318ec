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
	Kind string // device, pool or queue
	Usage
	Waiters      int
	WaitingBytes int64
	OldestWait   time.Duration
	Waited       time.Duration // by all the requests whose wait has ended
	Refusals     int64         // answers of core.ErrOutOfMemory
	Pools        []Report

	// These are there only in a detailed report, which reads every handle.
	Oldest     []Waiter // up to MostWaiters of them
	Holders    []Holder
	AddressMap AddressMap
}

// Holding is a handle that is out.
type Holding struct {
	Place core.Place
	Size  int
	ledger.Note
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

// Label gives the tag under which a live handle is reported.
type Label func(key ledger.Key, tag string) string

// Holdings lists a ledger's handles, but for those that pools answer for.
func Holdings(books *ledger.Ledger, place core.Place, label Label) (out []Holding) {
	for key, id := range books.Handles() {
		if block := books.Block(id); !block.ForPool {
			note := books.Note(key)
			note.Tag = label(key, note.Tag)
			out = append(out, Holding{Place: place, Size: block.Size, Note: note, Key: key})
		}
	}
	return out
}

// Holders sums Holdings by note. It uses no map, because it runs in a turn and there may be a million tags. A note whose
// handles have several labels can come more than once.
func Holders(books *ledger.Ledger, label Label) []Holder {
	_, notes := books.NoteNumber(0)
	all := make([]Holder, 0, notes)
	newest := make([]int, notes) // by the number of a note: one more than an index in all
	counted := make([]bool, books.BlockIDs())
	for key, id := range books.Handles() {
		block := books.Block(id)
		if block.ForPool {
			continue
		}
		number, _ := books.NoteNumber(key)
		note := books.Note(key)
		note.Tag = label(key, note.Tag)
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
