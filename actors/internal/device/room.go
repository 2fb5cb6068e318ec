package device

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/account"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/internal/shell"
)

// This file follows what others leave of a device's memory. The others are the rest of the process, for a device that is in its account;
// and whoever else fills a file system or a card, for a device that can say what is available there. The least of those acts as the limit.

const (
	// How often the room is looked at while a request lacks it.
	lookEvery = 20 * time.Millisecond
	// How long a try that was refused counts as a need, so that other devices' caches can give way before it comes again.
	refusalMemory = 250 * time.Millisecond
)

// room is a source as a lending.Room and a memory.Gate.
type room struct {
	source *source
	state  *shell.State
	wake   atomic.Pointer[func()] // nil until the actor runs

	member   *process.Member // nil outside the account
	terms    account.Terms
	capacity int64 // as the device gave it

	gauge    gauge // or nil
	gauged   int64 // the most that the device could have, by the gauge's last reading
	gaugedAt time.Time

	limit       int64          // as the queue and the memory have it
	events      uint64         // counts what may let a request be served
	isUnsettled bool           // the turn must end with a balance
	isShedding  bool           // the device has yet to get down to terms.Keep
	isWaived    bool           // the first waiter may take the collector's room
	unmet       account.Demand // of the last attempt, if the account had too little for it
	unmetEnds   time.Time      // when unmet is forgotten; zero unless it was a try that was refused
	refusedUpTo time.Time      // the collection by which waiters were last judged hopeless
}

// A gauge is a device that can say how much more it could get now.
type gauge interface{ Available() (int64, error) }

// join enters the account if the device's memory is the process's. It returns the largest capacity that the device may come to have.
func (r *room) join(s *source) int64 {
	d, info := s.device, s.device.Info()
	r.source = s
	r.gauge, _ = d.(gauge)
	r.capacity, r.gauged, r.limit = info.Capacity, account.Unlimited, account.Unlimited
	r.terms = account.NoTerms
	file, isFile := d.(interface{ InMemory() bool })
	isInProcess := slices.Contains([]string{"host", "heap", "pinned"}, info.Place.Kind) || isFile && file.InMemory()
	if !isInProcess || process.InBubble(time.Now()) { // to wake a bubble's goroutine from outside is fatal
		return info.Capacity
	}
	r.member = process.Join(func() {
		if wake := r.wake.Load(); wake != nil {
			(*wake)()
		}
	})
	if !isFile && info.Capacity == r.member.Capacity {
		return max(r.member.RAM, info.Capacity) // the container may grow
	}
	return info.Capacity
}

func (r *room) open(state *shell.State) {
	s := r.source
	r.state = state
	if r.member == nil && r.gauge == nil {
		return
	}
	state.Books.Room = r
	if r.member != nil {
		s.memory.SetGate(r)
		r.wake.Store(new(func() { s.post(r.woken) }))
	}
	r.readGauge(time.Now())
	r.settle(account.Demand{})
}

func (r *room) leave() {
	if r.member == nil {
		return
	}
	_, _, freed := r.source.memory.Holdings()
	r.member.Leave(freed)
	r.member = nil
}

// woken runs before the turn serves any waiter, so that waiters are judged by the new terms.
func (r *room) woken() {
	r.events++
	r.settle(r.demand(time.Now()))
}

func (r *room) unsettle() { r.isUnsettled = r.member != nil || r.gauge != nil }

func (r *room) isPending() bool { return r.terms.Pending }

// retryWhilePending repeats an attempt that lacks memory, such as a new share's Min, while other devices are still giving back their
// cached pages. That is what a parked try does for a buffer. Both functions run in turns, and done runs once,
// even if a later attempt crashes. A crash of the first is that of the caller's own turn.
func (r *room) retryWhilePending(attempt func() error, done func(error)) {
	const pause, mostRetries = 5 * time.Millisecond, 200
	var retries int
	var judge func(error)
	judge = func(err error) {
		if !errors.Is(err, core.ErrOutOfMemory) || !r.isPending() || retries == mostRetries {
			done(err)
			return
		}
		retries++
		r.noteRefused() // keeps the need before the account between the attempts
		// Not one of the actor's timers, which never fire once it has closed.
		time.AfterFunc(pause, func() { r.source.post(func() { judge(fault.Shield(r.source.place, attempt)) }) })
	}
	judge(attempt())
}

// total gives what the whole process may use, as far as that bounds this device.
func (r *room) total() int64 { return cmp.Or(r.terms.Total, r.capacity) }

// ownLimit gives the device's limit, which is no more than its container has.
func (r *room) ownLimit() int64 {
	return min(r.source.memory.Limit(), r.source.memory.RoundLimit(cmp.Or(r.terms.Capacity, r.capacity)))
}

// IsShort implements lending.Room.
func (r *room) IsShort() bool { return r.limit < r.source.memory.Limit() || r.terms.Overdrawn }

// Describe implements lending.Room.
func (r *room) Describe() string {
	if r.gauged < r.terms.Limit || r.member == nil {
		return fmt.Sprintf("others have filled the file system or the card, and leave it %d", r.gauged)
	}
	f := process.Figures()
	return fmt.Sprintf("the process leaves it %d: of a ceiling of %d, from a total of %d by %s, %d are mapped, %d counted and %d promised, the rest of the heap takes %d, and the collector's room is %d",
		max(r.terms.Limit, 0), f.Ceiling, f.Total, f.Source, f.Mapped, f.Counted, f.Promised, f.Base, f.Room)
}

// Widen implements lending.Room.
func (r *room) Widen(request admission.Request) (narrowed bool) {
	before, queue := r.limit, r.state.Books.Queue
	enough := min(r.terms.Credit, r.gauged)
	want := queue.FirmAfter(request, enough)
	if r.gauge != nil && (want > r.gauged || request.Budget.IsClaim() && !request.HasBegun() && time.Since(r.gaugedAt) >= lookEvery) {
		r.readGauge(time.Now())
	} else if want <= enough && !r.terms.Tight {
		return false
	}
	demand := account.Demand{Want: want, Attempt: true, Begun: request.HasBegun() || r.isWaived, Try: request.Try && !request.Spare}
	if request.Spare && want > r.terms.Spare {
		demand = account.Demand{} // IfSpare takes nothing from other devices, but the terms may be out of date
	}
	r.settle(demand)
	r.noteAttempt(demand)
	return r.limit < before
}

func (r *room) noteAttempt(demand account.Demand) {
	if demand.Want > r.terms.Credit {
		r.unmet, r.unmetEnds, r.isUnsettled = demand, time.Time{}, true
	} else if demand.Want >= r.unmet.Want {
		r.unmet = account.Demand{}
	}
}

func (r *room) noteRefused() {
	if r.unmet.Try && r.unmetEnds.IsZero() {
		r.unmetEnds, r.isUnsettled = time.Now().Add(refusalMemory), true
	}
}

func (r *room) noteDriverRefused() {
	r.gaugedAt = time.Time{}
	r.unsettle()
}

// Take implements memory.Gate. It is called inside the allocator, which therefore hears of new terms only when the turn ends.
func (r *room) Take(size int64, onHeap bool) error {
	if r.member == nil {
		return nil
	}
	mapped, counted, _ := r.source.memory.Holdings()
	if want := mapped + counted + size; want > r.terms.Credit {
		demand := account.Demand{Want: want, Attempt: true, Begun: r.isWaived || r.terms.Waived}
		r.ask(demand)
		r.isUnsettled = true
		if want > r.terms.Credit {
			return core.ErrOutOfMemory
		}
	}
	if !onHeap && mapped+size <= r.terms.Cleared {
		return nil
	}
	var ok bool
	if r.terms.Cleared, ok = r.member.Clear(mapped, size, onHeap); !ok {
		return memory.ErrLater
	}
	r.isUnsettled = r.isUnsettled || onHeap // the allocation may yet fail
	return nil
}

// Gave implements memory.Gate.
func (r *room) Gave(onHeap bool) {
	if mapped, _, _ := r.source.memory.Holdings(); onHeap || mapped < r.terms.Cleared-2*r.terms.Step {
		r.unsettle()
	}
}

func (r *room) readGauge(now time.Time) {
	if r.gauge == nil {
		return
	}
	r.gauged, r.gaugedAt = account.Unlimited, now
	if available, err := r.gauge.Available(); err == nil { // without an answer, the driver's refusals must do
		r.gauged = r.source.memory.Stats().Reserved + available
	}
}

// ask tells the account what the device has and wants.
func (r *room) ask(demand account.Demand) {
	if r.member == nil {
		return
	}
	books := &r.state.Books
	use := account.Use{
		Limit: r.source.memory.Limit(), Firm: books.Queue.Firm(), SetAside: books.Queue.SetAside(), Spare: books.Queue.Yielding(),
		Returned: books.Returned(), Shedding: r.isShedding, Demand: demand,
	}
	use.Mapped, use.Counted, use.Freed = r.source.memory.Holdings()
	if r.terms.WantJobs {
		use.Jobs = jobsOf(books.Queue)
	}
	wasPending := r.terms.Pending
	r.terms = r.member.Settle(&use)
	if wasPending && !r.terms.Pending {
		r.events++
	}
}

// settle gets new terms, and makes admission and the allocator keep to them. It reports whether a waiter may now go on.
func (r *room) settle(demand account.Demand) (eased bool) {
	books := &r.state.Books
	books.Observe()
	r.ask(demand)
	t, firm, available := &r.terms, books.Queue.Firm(), r.gauged
	if t.Total == 0 {
		available = min(available, r.capacity) // with the account off, the container's first limit stands
	}
	r.limit = max(min(t.Limit, available), firm)
	reserved := r.source.memory.Stats().Reserved
	var err error
	isEvicting := r.source.caches.Trim(max(min(t.Keep, r.limit), firm))
	r.isShedding, err = r.source.memory.Narrow(r.limit, t.Keep)
	r.isShedding = r.isShedding || isEvicting
	r.source.finishErr = cmp.Or(r.source.finishErr, err)
	if r.source.memory.Stats().Reserved < reserved || r.isShedding {
		r.ask(demand) // other devices may be waiting for the memory that has gone back
	}
	r.isUnsettled = r.isShedding || t.Tight || firm > available || r.unmet.Want > 0 || demand.Attempt && t.Waived
	return books.Queue.SetRoom(admission.Room{
		Limit: r.limit, Credit: t.Credit, Ceiling: max(min(t.Ceiling, r.ownLimit()), firm), Spare: t.Spare,
		Shed: max(t.Shed, firm-available), Overdrawn: t.Overdrawn || firm > available,
	})
}

// demand gives what the device's requests lack because of others.
func (r *room) demand(now time.Time) account.Demand {
	queue := r.state.Books.Queue
	if e, missing := queue.Lack(); e != nil && r.IsShort() {
		want := min(max(queue.Firm(), r.limit)+missing, r.source.memory.Limit())
		return account.Demand{Want: want, Lacks: true, Begun: e.HasBegun(), Since: e.Since, Largest: max(queue.Largest(), e.NeedsBesideMins())}
	}
	if wasRefused := now.Before(r.unmetEnds); wasRefused || queue.Demand().Tries > 0 {
		return account.Demand{Want: r.unmet.Want, Lacks: wasRefused, Try: true}
	}
	r.unmet = account.Demand{}
	return account.Demand{}
}

// balance ends a turn. It gives the time by which it must be called again, or the zero time.
func (r *room) balance(waiting admission.Demand, now time.Time) time.Time {
	if r.state == nil || !r.isUnsettled && (waiting.Waiters == 0 || !r.IsShort()) {
		return time.Time{}
	}
	demand, events := r.demand(now), r.events
	if !r.isUnsettled && demand.Want == 0 && !waiting.AllSpare {
		return time.Time{}
	}
	if now.Sub(r.gaugedAt) >= lookEvery {
		r.readGauge(now)
	}
	eased := r.settle(demand)
	r.isWaived = r.terms.Waived && !demand.Since.IsZero()
	hasRefused := r.refuseHopeless(demand, now)
	switch {
	case hasRefused || r.events != events || eased:
		return now
	case demand.Want > 0 || waiting.Waiters > 0 && r.IsShort():
		return now.Add(lookEvery)
	}
	return time.Time{}
}

// refuseHopeless fails the waiters that the account has given up on, and reports whether there may have been any.
func (r *room) refuseHopeless(demand account.Demand, now time.Time) bool {
	t := r.terms
	isFresh := demand.Largest > t.Hopeless && t.FreshFrom.After(r.refusedUpTo)
	if !isFresh && t.Stuck == 0 {
		return false
	}
	r.refusedUpTo = t.FreshFrom
	r.state.Waiters.RefuseWhere(func(e *admission.Entry) string {
		switch {
		case t.Stuck != 0 && jobOf(e.Budget) == t.Stuck:
			return "every job that holds memory waits, and this one holds some on another device"
		case isFresh && e.NeedsBesideMins() > max(t.Hopeless, 0) && !e.Since.After(t.FreshFrom):
			return "it would not fit beside the Go heap and the Min of other shares if every buffer came back"
		}
		return ""
	}, now)
	return true
}

func jobOf(b *admission.Budget) uint64 { return b.Keeper.(*shell.Scope).Job() }

func jobsOf(queue *admission.Queue) *account.Jobs {
	jobs := new(account.Jobs)
	for claim := range queue.Holders() {
		if job := jobOf(claim); job != 0 {
			jobs.Holding = append(jobs.Holding, job)
		}
	}
	for e := range queue.Waiters() {
		if job := jobOf(e.Budget); job != 0 {
			jobs.Waiting = append(jobs.Waiting, job)
		}
	}
	return jobs
}
