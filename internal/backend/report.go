package backend

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// This file has the snapshots that an actor gives of itself. Leak errors, the inspection page and the metrics are made from
// them.

// Usage is an actor's memory, in bytes. A pool reserves the buffers that it has, and its limit is Max of them.
type Usage struct{ Allocated, Reserved, Limit int64 }

// Holder is the live handles that have one tag and stack.
type Holder struct {
	ledger.Note
	Buffers int
	Bytes   int64 // a block's are divided among its handles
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
	// Layout is what the AddressMap is drawn from.
	Layout Layout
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
	Ticket      uint64 // orders those of one actor
}

// SortWaiters puts the oldest first.
func SortWaiters(waiters []Waiter) {
	slices.SortStableFunc(waiters, func(a, b Waiter) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Ticket, b.Ticket)) })
}
