package backend

import (
	"cmp"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/account"
	"github.com/allot/allot/internal/ledger"
)

// This file has the snapshots that an actor gives of itself. Leak errors, the inspection page and the metrics are made from
// them.

// Usage is an actor's memory, in bytes. A pool reserves the buffers that it has, and its limit is Max of them.
type Usage struct{ Allocated, Reserved, Limit int64 }

// Hold is who keeps some memory, and how.
type Hold struct {
	ledger.Note
	Budget   string // the share or claim that it is in, if any
	Owner    string
	PinnedBy string // the copy or stream that uses it, if any
	Freed    bool   // only the pin keeps it
	ForPool  bool   // a pool answers for it
	Count    ledger.Count
}

// IsLive reports whether the hold is a handle that a user has yet to free.
func (h *Hold) IsLive() bool { return !h.Freed && !h.ForPool }

// CountName gives the option that made the hold a count, or "" if it has memory.
func (h *Hold) CountName() string {
	return [...]string{ledger.HeapCount: "CountOnly", ledger.NativeCount: "CountNative"}[h.Count]
}

// Holder is the buffers that have one Hold.
type Holder struct {
	Hold
	Lineage
	Buffers int
	Bytes   int64     // a block's are divided among its handles
	Since   time.Time // of the oldest, with stacks on
}

// Lineage says where a Hold's Budget lies.
type Lineage struct {
	Within []string // the names of that budget and the shares around it
	Most   int64    // of a claim, or 0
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
	Shares       []Report      // the named ones, at any depth
	Caches       []CacheReport // the same
	Claims       Claims        // at any depth
	Process      Process       // zero unless it is a device in the budget of its process

	// These are there only in a detailed report, which reads every handle.
	Waiting    []Waiter // a Sample of them
	Holders    []Holder
	AddressMap AddressMap
	// Layout is what the AddressMap is drawn from.
	Layout Layout
}

// Process is the budget of the process in which a device runs.
type Process struct {
	ID string // the same for all devices of that process
	account.Figures
}

// ThisProcess is the ID of this one. A pid would not do, since in most containers it is 1.
var ThisProcess = sync.OnceValue(func() string { return rand.Text()[:12] })

// Claims is the sums over some claims.
type Claims struct {
	Open, Waiters   int
	Allocated, Most int64
}

// Holding is a handle that is out, or a block that is freed and still pinned.
type Holding struct {
	Place core.Place
	Size  int
	Hold
	Since       time.Time  // zero without stacks
	Key         ledger.Key // 0 for a buffer of a pool, or one that is freed
	RemoteStack string     // stands for the Stack of another process
}

// AnyLive reports whether a listing has a handle that is out.
func AnyLive(held []Holding) bool {
	return slices.ContainsFunc(held, func(h Holding) bool { return !h.Freed })
}

// OnlyLive removes the freed blocks from a listing, in place.
func OnlyLive(held []Holding) []Holding {
	return slices.DeleteFunc(held, func(h Holding) bool { return h.Freed })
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
	Ticket      uint64 // orders those of one actor
	Reason      string

	// These stay on the actor's own node.
	Owner   string
	In      string // the name of the budget or pool whose limit or rule is in the way
	Pool    uint64 // the number of the pool that asks, or 0
	Growing uint64 // the number of the pool whose growth it waits for, or 0
}

// SortWaiters puts the oldest first.
func SortWaiters(waiters []Waiter) {
	slices.SortStableFunc(waiters, func(a, b Waiter) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Ticket, b.Ticket)) })
}

// Sample picks up to MostWaiters of some sorted waiters, and keeps their order. It prefers the oldest with each reason, so that a
// crowd in one share hides no other.
func Sample(waiters []Waiter) (sample []Waiter) {
	firstWith := map[string]int{}
	for i := 0; i < len(waiters) && len(firstWith) < MostWaiters; i++ {
		if _, known := firstWith[waiters[i].Reason]; !known {
			firstWith[waiters[i].Reason] = i
		}
	}
	repeats := MostWaiters - len(firstWith)
	for i := 0; i < len(waiters) && len(sample) < MostWaiters; i++ {
		if first, known := firstWith[waiters[i].Reason]; known && first == i {
			sample = append(sample, waiters[i])
		} else if repeats > 0 {
			sample = append(sample, waiters[i])
			repeats--
		}
	}
	return sample
}

// Growths has, by the number of a pool, the reason for which its device keeps it from growing.
type Growths map[uint64]*Waiter

// GrowthsOf finds the requests of pools among a device's waiters.
func GrowthsOf(waiters []Waiter) Growths {
	growths := Growths{}
	for i := range waiters {
		if w := &waiters[i]; w.Pool != 0 && growths[w.Pool] == nil {
			growths[w.Pool] = w
		}
	}
	return growths
}

// Explain adds the device's reason to that of each waiter whose pool waits to grow.
func (g Growths) Explain(waiters []Waiter) {
	for i := range waiters {
		if w := &waiters[i]; g[w.Growing] != nil {
			w.Reason += "; " + g[w.Growing].Reason
			w.In = g[w.Growing].In
		}
	}
}

// CacheReport is what there is to see of a cache.
type CacheReport struct {
	Name string
	Max  int64 // of its Config
	CacheStats
}

// CacheStats is cache.Stats.
type CacheStats struct {
	Hits, Misses, Evictions, Bytes, Pinned, BytesBelow int64
	Entries                                            int
}
