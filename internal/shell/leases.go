package shell

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/timers"
)

// This file decides when an actor makes leases, and which turns can run while they are out. Package lease has the
// mechanism.
//
// The problem: a turn is serial, so cores that all allocate and free spend their time waiting for the mailbox. A lease is a
// block lent ahead, which callers take and free without a turn. But while leases are out, the actor's books are out of
// date.
//
// The rule: a turn that needs exact books first recalls every lease. Only a grant that fits at once, a call about one
// block, and the opening and closing of a claim run beside the leases. A pool always leases. A device leases only while its
// mailbox is contended, so that a single goroutine gets the same placement as it would without leases.
//
// For example, eight goroutines allocate and free 4 KiB in a loop. After some collisions each request is answered with a
// lease, and the loops go on with no turns. A call of Stats then recalls the eight leases, and counts the ones that are
// held.

const (
	// Each call that found the mailbox busy adds contendedScore to a score, and each request takes 1 from it. A device leases once
	// the score has reached leastScore.
	contendedScore, leastScore = 128, 1024
	// A device recalls its leases this often. Otherwise an idle lease would keep its memory from ever going back to the system.
	leaseTime = time.Second
	// A device's leases hold at most its limit divided by this.
	leasedPart = 8
)

// leases is an actor's state for that decision. Only turns use it.
type leases struct {
	lease.Lessor
	allowed bool
	score   int
	recall  timers.Timer
}

func (ls *leases) init(a *Actor) {
	ls.Table, ls.Books, ls.PoolSize, ls.MostBytes = a.table, &a.state.Books, a.config.PoolSize, a.config.Capacity/leasedPart
	ls.allowed = a.config.Leases && !a.config.Stacks && a.config.Defaults.IsEmpty() // a lease remembers nothing but a size
}

// TakeLease gives an idle buffer of a pool without a turn, if there is one.
func (a *Actor) TakeLease() (handle.Ref, bool) {
	key := a.table.Take()
	return handle.Whole(a.id, key, a.config.PoolSize), key != 0
}

// wantsLease updates the score of contention, and reports whether to try to answer a request with a new lease.
func (h *handler) wantsLease() bool {
	ls := &h.state.leases
	if contended := h.box.Contended(); contended|ls.score != 0 {
		ls.score = min(max(ls.score+contendedScore*contended-1, 0), 2*leastScore)
	}
	return (ls.score >= leastScore || ls.PoolSize > 0 || ls.Any()) && ls.allowed && !ls.Rests()
}

// lease serves a request by a new lease, and reports whether it could.
func (h *handler) lease(c *call) bool {
	s, r := &h.state, &c.request
	size := cmp.Or(s.leases.PoolSize, r.Size)
	if size <= 0 || !c.isPlain() || s.Books.Root.Refusal != nil || s.Books.Queue.Len() > 0 || !s.Source.MayLease() {
		return false
	}
	isFirst, f := !s.leases.Any(), s.Books.Root.Figures()
	c.key, c.err = s.leases.Lend(size, f.Peak-f.Used), nil
	s.putSpent()
	if c.key == 0 {
		return false
	}
	r.Size = size
	if isFirst && s.leases.PoolSize == 0 {
		s.Timers.Set(&s.leases.recall, leaseTime, func() {}) // its turn recalls them all
	}
	return true
}

// besideLeases tries to serve a call while leases are out, and reports whether it has. If it has not, it has recalled every
// lease, so that the ordinary handler finds exact books.
func (h *handler) besideLeases(c *call) (done bool) {
	s := &h.state
	switch c.op {
	case opRequest:
		done = h.wantsLease() && h.lease(c) || h.grantBesideLeases(c)
	case opCustom:
		if try := c.custom.handler.BesideLeases; try != nil {
			done, c.err = try(&c.custom)
		}
	case opFree, opOpen, opUnpin:
		done = h.touchBesideLeases(c)
	case opLightWork, opClose:
		done = h.workBesideLeases(c)
	}
	if done {
		s.settle()
	} else {
		s.RecallLeases()
	}
	return done
}

// grantBesideLeases grants an ordinary block, if that fits at once and the device's credit shows that it makes no new peak.
func (h *handler) grantBesideLeases(c *call) bool {
	s, size := &h.state, int64(c.request.Size)
	c.scope.budget.Complete(&c.request)
	if c.request.Stream != nil || size < 0 || !s.leases.TakeCredit(size) {
		return false
	}
	c.key, c.err = s.Waiters.GrantAtOnce(&c.scope.budget.Budget, &c.request), nil
	return c.key != 0 // otherwise the round ends, and its credit with it
}

// workBesideLeases serves a call that looks at no figure of the root, and charges what it has lent or freed to the credit.
func (h *handler) workBesideLeases(c *call) bool {
	s := &h.state
	used := s.Books.Root.Figures().Used
	h.run(c)
	if more := s.Books.Root.Figures().Used - used; more < 0 {
		s.leases.GiveCredit(-more)
	} else if s.Books.Queue.Len() > 0 || !s.leases.TakeCredit(more) {
		s.RecallLeases()
	}
	return true
}

// RecallLeases makes the books exact, except for the hits on caches, which State.Hits recalls.
func (s *State) RecallLeases() {
	if s.leases.Any() {
		s.leases.RecallAll()
		s.putSpent()
	}
}

// RecallLease makes the books exact for one handle, which may be a lease or a hit on a cache.
func (s *State) RecallLease(key ledger.Key) {
	if hits := s.actor.table.HitsOf(key); hits != nil {
		hits.Recall(key)
	} else if s.leases.Any() {
		s.leases.Recall(key)
		s.putSpent()
	}
}

// touchBesideLeases serves a Free, an Open or an Unpin, for which it recalls at most the lease of that one block. It
// declines to open a lazy block, since that asks for memory.
func (h *handler) touchBesideLeases(c *call) bool {
	s := &h.state
	if c.op != opUnpin {
		s.RecallLease(c.key)
	}
	if books := &s.Books.Ledger; c.op == opOpen && books.Block(books.Find(c.key)).Lazy {
		return false
	}
	used := s.Books.Root.Figures().Used
	h.run(c)
	s.settle()
	s.leases.GiveCredit(used - s.Books.Root.Figures().Used)
	return true
}

// recallHits recalls those hits on caches that a call may look at. A request recalls what it needs while it is judged.
func (h *handler) recallHits(c *call) {
	switch c.op {
	case opFree, opOpen, opRetain, opGive:
		if hits := h.table.HitsOf(c.key); hits != nil {
			hits.Recall(c.key)
		}
	case opWork, opMessage:
		h.state.Hits()
	}
}
