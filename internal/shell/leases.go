package shell

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lease"
)

const (
	// A device leases only while its mailbox is contended, so one goroutine gets the placement that it would without. Each call that
	// found the mailbox busy adds to a score, and each request takes one from it.
	contendedScore, leastScore = 128, 1024
	// Idle leases go back this often, or idle release would never see them.
	leaseTime = time.Second
	// They are at most this part of the limit.
	leasedPart = 8
)

// leases is an actor's policy for them. It is for turns.
type leases struct {
	lease.Lessor
	allowed bool
	score   int
	recall  Timer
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

// Table gives what may be read without a turn.
func (a *Actor) Table() *lease.Table { return a.table }

// wantsLease reports whether a request's turn is worth the attempt.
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
	if c.future != nil || !c.scope.isRoot() || !r.IsPlain() || s.Books.Root.Refusal != nil || !s.Books.Queue.IsOpen(0) || !s.Waiters.IsQuiet() || !s.Source.MayLease() {
		return false
	}
	size, isFirst, f := cmp.Or(s.leases.PoolSize, r.Size), !s.leases.Any(), s.Books.Root.Figures()
	if size <= 0 {
		return false
	}
	c.key, c.err = s.leases.Lend(size, f.Peak-f.Used), nil
	h.putRecalled()
	if c.key == 0 {
		return false
	}
	r.Size = size
	if isFirst && s.leases.PoolSize == 0 {
		s.Timers.Set(&s.leases.recall, leaseTime, func() {}) // its turn recalls them all
	}
	return true
}

// besideLeases runs a turn while leases are out. It reports whether it has; otherwise all are recalled, and the books are exact.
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
	}
	if !done {
		s.leases.RecallAll()
		h.putRecalled()
	} else if !s.isSettled() {
		s.settle()
	}
	return done
}

func (h *handler) putRecalled() {
	for books := &h.state.Books; books.HasSpent(); {
		h.state.remember(books.PutSpent())
	}
}

func (h *handler) grantBesideLeases(c *call) bool {
	s, size := &h.state, int64(c.request.Size)
	if c.request.Stream != nil || size < 0 || !s.leases.TakeCredit(size) {
		return false
	}
	c.key, c.err = s.Waiters.GrantIfOpen(&c.scope.budget.Budget, &c.request), nil
	return c.key != 0 // otherwise the round ends, and its credit with it
}

// touchBesideLeases serves a call about one block, unless that could ask for memory.
func (h *handler) touchBesideLeases(c *call) bool {
	s := &h.state
	if c.op != opUnpin {
		s.leases.Recall(c.key)
		h.putRecalled()
	}
	if books := &s.Books.Ledger; c.op == opOpen && books.Block(books.Find(c.key)).Lazy {
		return false
	}
	used := s.Books.Root.Figures().Used
	if c.op == opFree {
		c.err = s.Books.Free(c.key, c.stack)
	} else {
		h.pinOrUnpin(c)
	}
	if !s.isSettled() {
		s.settle()
	}
	s.leases.GiveCredit(used - s.Books.Root.Figures().Used)
	return true
}
