package device

import (
	"errors"
	"time"

	"github.com/allot/allot/actors/internal/caching"
	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/actors/internal/stream"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/slots"
	"github.com/allot/allot/internal/transfer"
)

// How long TryAlloc stays for cache that is on its way back to the driver. That takes milliseconds, unless the GPU is
// stuck.
const tryPatience = 500 * time.Millisecond

// source is the shell.Source of a device.
type source struct {
	place        core.Place
	device       devices.Device
	memory       *memory.Memory
	streams      *stream.Set
	log          *allocLog // or nil
	post         func(func())
	state        *shell.State
	firstLimit   int64 // SetLimit never goes above it
	adoptions    slots.Table[adoption]
	releasing    int   // adoptions whose release is running
	peakWithBusy int64 // the peak of what is lent, with the freed memory that stream work still uses
	limits       limits
	measured     measurement
	caches       *caching.Caches // nil until there is one
	room         room

	budget *admission.Budget // the root, which counts what is lent

	// When tries stop waiting for the background frees that are pending. It is zero until one has waited.
	patienceEnds time.Time

	finishing, finished bool
	finishErr           error
}

func (s *source) note(action logAction, addr uintptr, size int) {
	if s.log != nil {
		s.log.Add(action, addr, size)
	}
}

// isReclaiming reports whether cache is on its way back to the driver, and worth a try's wait.
func (s *source) isReclaiming(now time.Time) bool {
	return s.memory.PendingFrees() > 0 && (s.patienceEnds.IsZero() || now.Before(s.patienceEnds))
}

func (s *source) Locate(block *ledger.Block) transfer.Region {
	if block.Adopted {
		return transfer.Region{Medium: s.adoptions.At(block.Memory.Item).medium, Addr: block.Memory.Addr, Size: block.Size}
	}
	return transfer.Region{Medium: s.device, Addr: block.Addr(), Size: block.Size}
}

func (s *source) Supply() admission.Supply {
	inUse := s.memory.InUse()
	return admission.Supply{
		Free:       s.memory.Room() - max(s.budget.Figures().Used, inUse),
		Reserved:   s.memory.Stats().Reserved,
		InUse:      inUse,
		Busy:       s.memory.BusyBytes(),
		Completed:  s.room.events + s.memory.Completed() + s.streams.PolledTicket(),
		Reclaiming: s.memory.PendingFrees() > 0 && s.isReclaiming(time.Now()), // the first test spares a reading of the clock
	}
}

func (s *source) IsBalanced() bool {
	return !s.room.isUnsettled && s.caches.IsBalanced() && s.patienceEnds.IsZero() && len(s.limits.pending) == 0 && !s.memory.HasFetched()
}

func (s *source) Balance(demand admission.Demand, _ error, now time.Time) time.Time {
	if demand.Waiters+demand.Tries == 0 {
		s.memory.ReturnFetched()
	}
	deadline := now // a SetLimit that has ended may let waiters go on at once
	if !s.limits.finishReady() {
		deadline = admission.Earliest(s.room.balance(demand, now), s.hurryTries(demand, now))
	}
	if s.caches.Balance(demand.Waiters > 0) {
		return now
	}
	return deadline
}

// hurryTries keeps the wait of a try short: it polls the streams, or gives the time at which tries stop waiting for the driver's frees.
func (s *source) hurryTries(demand admission.Demand, now time.Time) time.Time {
	if s.memory.PendingFrees() == 0 {
		s.patienceEnds = time.Time{}
	}
	if demand.Tries == 0 {
		return time.Time{}
	}
	if !s.isReclaiming(now) {
		s.streams.Poll(demand.LastTicket)
		return time.Time{} // the end of the poll is a turn
	}
	if s.patienceEnds.IsZero() {
		s.patienceEnds = now.Add(tryPatience)
	}
	return s.patienceEnds
}

func (s *source) Flush(done func(error)) { s.memory.Flush(done) }

// Finish closes the streams, then gives back the memory and closes the device and the log.
func (s *source) Finish() (bool, error) {
	if !s.streams.CloseAll() || s.releasing > 0 {
		return false, nil
	}
	drained, err := s.memory.Drain()
	s.finishErr = errors.Join(s.finishErr, err)
	if !drained || s.finishing {
		return s.finished, s.finishErr
	}
	s.finishing = true
	finish := func(err error) {
		s.memory.Closed()
		s.room.leave()
		s.finished, s.finishErr = true, errors.Join(s.finishErr, err)
	}
	if s.device.Info().FreeWaits || s.log != nil {
		fault.Go(s.place, s.close, func(err error) { s.post(func() { finish(err) }) })
		return false, nil
	}
	finish(s.close())
	return true, s.finishErr
}

// close may wait, and may run outside a turn.
func (s *source) close() error {
	err := s.memory.Close()
	if s.log != nil {
		err = errors.Join(err, s.log.Close())
	}
	return err
}

func (s *source) stats() core.Stats {
	stats, f := s.memory.Stats(), s.budget.Figures()
	stats.Allocated, stats.PeakAllocated, stats.Buffers, stats.Waiters = f.Used, f.Peak, f.Blocks, f.Waiters
	stats.Limit = s.room.ownLimit()
	stats.Allocated += s.memory.BusyBytes() // freed, and still in use
	stats.PeakAllocated = max(stats.PeakAllocated, s.peakWithBusy, stats.Allocated)
	return stats
}

func (s *source) Describe(r *backend.Report, detailed bool) {
	stats := s.stats()
	r.Usage = backend.Usage{Allocated: stats.Allocated, Reserved: stats.Reserved, Limit: stats.Limit}
	r.Process = s.process()
	if detailed {
		r.Layout = s.memory.Layout()
	}
}

// process gives the budget of the process, if the device is in it.
func (s *source) process() backend.Process {
	if s.room.member == nil {
		return backend.Process{}
	}
	return backend.Process{ID: backend.ThisProcess(), Figures: process.Figures()}
}

func (s *source) Label(key ledger.Key, tag string) string {
	books := &s.state.Books.Ledger
	if block := books.Block(books.Find(key)); block.Entry != 0 {
		return s.caches.Label(block)
	}
	return tag
}

func (s *source) Site(block *ledger.Block) uintptr { return s.memory.Site(block.Memory.Block) }

// MayLease keeps leases away from a device that is filling up, where placement matters; and from chunks, which a lease could
// leave too large for good.
func (s *source) MayLease() bool {
	return s.memory.IsPaged() && s.memory.InUse() < s.memory.Room()/2 && s.memory.BusyBytes() == 0
}
