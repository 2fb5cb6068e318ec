package backend

import (
	"cmp"
	"context"
	"crypto/rand"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/account"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/process"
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

// All is a bound on a listing that leaves nothing out.
const All = math.MaxInt

// Leaked lists what keeps a Close from ending, and reports whether it has left some out. The list is made on the Go heap when memory may be
// short, and nobody has asked for it. So it takes at most about a 32nd of the process's total.
func Leaked(ctx context.Context, in interface {
	Held(context.Context, int) ([]Holding, error)
}) (held []Holding, isCut bool) {
	const part, heapForEach = 32, 512
	most := int(cmp.Or(process.Figures().Total, math.MaxInt64) / part / heapForEach)
	held, _ = in.Held(ctx, most+1) // a link that fails has no more to list
	return held[:min(len(held), most)], len(held) > most
}

// AnyLive reports whether a listing has a handle that is out.
func AnyLive(held []Holding) bool {
	return slices.ContainsFunc(held, func(h Holding) bool { return !h.Freed })
}

// OnlyLive removes the freed blocks from a listing, in place.
func OnlyLive(held []Holding) []Holding {
	return slices.DeleteFunc(held, func(h Holding) bool { return h.Freed })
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
