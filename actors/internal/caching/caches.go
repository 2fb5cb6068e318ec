// Package caching is the caches of one device. Their state is the device actor's, and changes only in its turns.
//
// A cache is a share in which only its entries count, and those only while somebody holds them. So a Get is judged as any request is, and
// an idle entry is free room to every budget. The allocator still has that room occupied, so a request that was admitted and finds none
// has entries evicted; see evict.go.
package caching

import (
	"slices"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/shell"
)

// Caches is all the caches of a device.
type Caches struct {
	hasFilled bool // a request has had to evict for its pages; see keepSlack
	state     *shell.State
	books     *lending.Books
	memory    *memory.Memory
	units     *memory.Entries
	post      func(func()) // queues a turn
	all       []*Cache
	bySlot    map[uint32]*Cache
	bySite    map[uintptr]ledger.BlockID // the entries' blocks, by their place in the allocator
	leasing   []*Cache                   // the caches that may have hits on lease

	// These are in bytes, and of idle entries.
	idle, leaving int64
	idleIn        map[*admission.Budget]int64 // by share, with the shares inside it

	unsettled []*Cache            // caches that may be above their bounds, or are closing
	crowded   []*admission.Budget // shares that may hold more than their Max, with their idle entries
	reading   int                 // counts the entries whose blocks a copy is reading
	evictions int                 // in this turn
	goesOn    bool                // see goOnLater
	index     indexBudget
}

// New makes the caches of a device, none so far, and enters them in the actor's state.
func New(state *shell.State, m *memory.Memory, post func(func())) *Caches {
	cs := &Caches{
		state: state, books: &state.Books, memory: m, units: m.Entries(), post: post,
		bySlot: map[uint32]*Cache{}, bySite: map[uintptr]ledger.BlockID{}, idleIn: map[*admission.Budget]int64{},
	}
	state.Books.Entries, state.Hits = cs, cs.recallHits
	return cs
}

// Of gives the cache that a budget is, or nil.
func (cs *Caches) Of(b *admission.Budget) *Cache {
	if cs == nil || b.Phase == admission.Closed {
		return nil
	}
	return cs.bySlot[b.Slot]
}

// HasIdle reports whether any entry could go.
func (cs *Caches) HasIdle() bool { return cs != nil && cs.idle > 0 }

// Label gives the key of an entry's block.
func (cs *Caches) Label(block *ledger.Block) string {
	return string(cs.bySlot[block.Budget].table.Key(entries.ID(block.Entry)))
}

// Released implements lending.Entries.
func (cs *Caches) Released(id ledger.BlockID) {
	block := cs.books.Ledger.Block(id)
	cs.bySlot[block.Budget].released(entries.ID(block.Entry))
}

// Spoiled implements lending.Entries.
func (cs *Caches) Spoiled(id ledger.BlockID) {
	block := cs.books.Ledger.Block(id)
	if c, entry := cs.bySlot[block.Budget], entries.ID(block.Entry); c.table.At(entry).State&unlinked == 0 {
		c.unlink(entry)
	}
}

// Judging implements lending.Entries.
func (cs *Caches) Judging(r admission.Request) {
	cs.recount()
	for _, c := range cs.leasing {
		if n := c.hits.Len(); n > 0 && !c.mayLease(n, r) {
			c.hits.RecallAll()
			cs.books.Observe()
		}
	}
	cs.NoteGrowth(r.Budget)
}

// recount tells the books of each cache whose footprint has changed because a neighbour of its entries was held or released.
func (cs *Caches) recount() {
	for slot := cs.units.Recounted(); slot != 0; slot = cs.units.Recounted() {
		if c := cs.bySlot[slot]; c != nil {
			cs.books.NoteFootprint(&c.budget.Budget)
		}
	}
}

// NoteGrowth follows a request or a Put in a budget, after which the shares around it may have too little room for their idle entries.
func (cs *Caches) NoteGrowth(in *admission.Budget) {
	for ; cs != nil && len(cs.idleIn) > 0 && in != nil; in = in.Parent() {
		if cs.idleIn[in] > 0 && !slices.Contains(cs.crowded, in) {
			cs.crowded = append(cs.crowded, in)
		}
	}
}

func (cs *Caches) recallHits() {
	for _, c := range cs.leasing {
		c.hits.RecallAll()
		c.isLeasing = false
	}
	cs.leasing = cs.leasing[:0]
}

// IsBalanced reports that Balance would do nothing while nobody waits.
func (cs *Caches) IsBalanced() bool {
	return cs == nil || len(cs.unsettled)+len(cs.crowded)+cs.evictions == 0 && !cs.units.HasRecounted()
}

// Balance ends a turn. It reports whether another should follow at once.
func (cs *Caches) Balance(hasWaiters bool) (again bool) {
	if cs == nil {
		return false
	}
	if hasWaiters {
		cs.recallHits()
	}
	cs.unsettled = slices.DeleteFunc(cs.unsettled, func(c *Cache) bool {
		c.isUnsettled = !c.settle()
		return !c.isUnsettled
	})
	cs.crowded = slices.DeleteFunc(cs.crowded, cs.trimShare)
	cs.putSpent()
	again = hasWaiters && cs.units.HasRecounted()
	cs.recount()
	again = again || len(cs.unsettled)+len(cs.crowded) > 0 || hasWaiters && cs.evictions > 0
	cs.evictions = 0
	return again
}

func (cs *Caches) putSpent() {
	for cs.books.HasSpent() {
		cs.state.Remember(cs.books.PutSpent())
	}
}

// budgetOf returns the budget in which a handle's block counts.
func (cs *Caches) budgetOf(key ledger.Key) *admission.Budget {
	return cs.books.Budgets.Of(cs.books.Ledger.BlockOf(key))
}
