package backend

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/ledger"
)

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

// Growths has, by the number of a pool, that pool's oldest request to grow among its device's waiters.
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
