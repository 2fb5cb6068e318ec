package device

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/actors/internal/stream"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/alloclog"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/report"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// How long TryAlloc stays for cache that is on its way back to the driver. That takes milliseconds, unless the GPU is
// stuck.
const tryPatience = 500 * time.Millisecond

// source is the shell.Source of a device.
type source struct {
	place   core.Place
	device  devices.Device
	memory  *memory.Memory
	streams *stream.Set
	log     *alloclog.Log // or nil
	post    func(func())
	limits  limits

	budget *admission.Budget // the root, which counts what is lent

	// When tries stop waiting for the background frees that are pending. It is zero until one has waited.
	patienceEnds time.Time

	finishing, finished bool
	finishErr           error
}

func (s *source) Admit(r *request.Request) error {
	if r.All != nil {
		if err := s.sumSizes(r); err != nil {
			return err
		}
	}
	if int64(r.Size) > s.memory.Limit() {
		return s.memory.TooLarge(r.Size)
	}
	if r.Alignment <= s.memory.Unit() {
		r.Alignment = 1
	}
	return nil
}

func (s *source) sumSizes(r *request.Request) error {
	var rounded int64
	for _, size := range r.All.Sizes {
		switch {
		case size < 0:
			return fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, s.place, size)
		case int64(size) > s.memory.Limit():
			return s.memory.TooLarge(size)
		}
		r.Size += size
		rounded += int64(s.memory.Round(size))
		if rounded > s.memory.Limit() {
			return fmt.Errorf("%w: %v: %d buffers need at least %d bytes together, and the limit is %d",
				core.ErrTooLarge, s.place, len(r.All.Sizes), rounded, s.memory.Limit())
		}
	}
	return nil
}

func (s *source) Take(want lending.Want) (ledger.Memory, admission.Obstacle, error) {
	block, driverRefused, err := s.memory.Alloc(want.Size, want.Alignment, want.Leave)
	if err != nil {
		obstacle, err := s.obstacle(want, driverRefused, err)
		return ledger.Memory{}, obstacle, err
	}
	s.note(alloclog.Allocate, block.Addr, want.Size)
	return ledger.Memory{Block: block}, admission.None, nil
}

func (s *source) TakeAll(want lending.Want, sizes []int, into []ledger.Memory) (_ admission.Obstacle, err error) {
	if driverRefused, err := s.memory.Gather(sizes, want.Alignment); err != nil {
		return s.obstacle(want, driverRefused, err)
	}
	taken := 0
	defer func() { // after a crash too
		for i := 0; i < taken && taken < len(sizes); i++ {
			if sizes[i] > 0 {
				err = cmp.Or(s.memory.Free(into[i].Block), err)
			}
		}
	}()
	for ; taken < len(sizes); taken++ {
		if sizes[taken] == 0 {
			continue
		}
		var driverRefused bool
		into[taken].Block, driverRefused, err = s.memory.Alloc(sizes[taken], want.Alignment, want.Leave)
		if err != nil {
			return s.obstacle(want, driverRefused, err)
		}
	}
	for i, size := range sizes {
		if size > 0 {
			s.note(alloclog.Allocate, into[i].Addr, size)
		}
	}
	return admission.None, nil
}

func (s *source) Awaits(want lending.Want) admission.Obstacle {
	if s.streams.AwaitsPoll(want.Ticket) {
		return admission.AwaitsReclaim
	}
	return admission.AwaitsFree
}

func (s *source) note(action alloclog.Action, addr uintptr, size int) {
	if s.log != nil {
		s.log.Add(action, addr, size)
	}
}

// obstacle says what a request that failed with err may wait for.
func (s *source) obstacle(want lending.Want, driverRefused bool, err error) (admission.Obstacle, error) {
	pending, _ := s.memory.BackgroundFrees()
	switch {
	case !errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrDevice):
		return admission.None, fault.Classify(s.place, err)
	case s.isReclaiming(time.Now()):
		return admission.AwaitsReclaim, core.ErrOutOfMemory
	case driverRefused:
		return admission.AwaitsTime, err
	case s.budget.Figures().Blocks == 0 && pending == 0:
		return admission.None, err
	case want.Try && s.streams.AwaitsPoll(want.Ticket):
		return admission.AwaitsReclaim, core.ErrOutOfMemory
	}
	return admission.AwaitsFree, core.ErrOutOfMemory
}

// isReclaiming reports whether cache is on its way back to the driver, and worth a try's wait.
func (s *source) isReclaiming(now time.Time) bool {
	pending, _ := s.memory.BackgroundFrees()
	return pending > 0 && (s.patienceEnds.IsZero() || now.Before(s.patienceEnds))
}

func (s *source) Put(block *ledger.Block) error {
	s.note(alloclog.Free, block.Memory.Addr, block.Size)
	return s.memory.Free(block.Memory.Block)
}

func (s *source) Locate(block *ledger.Block) transfer.Region {
	return transfer.Region{Medium: s.device, Addr: block.Addr(), Size: block.Size}
}

func (s *source) Supply() admission.Supply {
	pending, frees := s.memory.BackgroundFrees()
	return admission.Supply{
		Free: s.memory.Limit() - max(s.budget.Figures().Used, s.memory.InUse()), Reserved: s.memory.Stats().Reserved,
		Completed: frees + s.streams.PolledTicket(), Reclaiming: pending > 0 && s.isReclaiming(time.Now()),
	}
}

func (s *source) IsBalanced() bool { return s.patienceEnds.IsZero() && len(s.limits.pending) == 0 }

func (s *source) Balance(demand admission.Demand, _ error, now time.Time) time.Time {
	if s.limits.finishReady() {
		return now // waiters may go on
	}
	return s.hurryTries(demand, now)
}

// hurryTries sees to it that no try waits for long.
func (s *source) hurryTries(demand admission.Demand, now time.Time) time.Time {
	if pending, _ := s.memory.BackgroundFrees(); pending == 0 {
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
	if !s.streams.CloseAll() {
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
		s.log.Close()
	}
	return err
}

func (s *source) stats() core.Stats {
	stats, f := s.memory.Stats(), s.budget.Figures()
	stats.Allocated, stats.PeakAllocated, stats.Buffers, stats.Waiters = f.Used, f.Peak, f.Blocks, f.Waiters
	return stats
}

func (s *source) Describe(r *report.Report, books *ledger.Ledger, detailed bool) {
	stats := s.stats()
	r.Usage = report.Usage{Allocated: stats.Allocated, Reserved: stats.Reserved, Limit: stats.Limit}
	if detailed {
		r.AddressMap = s.memory.AddressMap(books)
	}
}

func (*source) Label(_ ledger.Key, tag string) string { return tag }
