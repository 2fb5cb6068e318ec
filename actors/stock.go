package actors

import (
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lender"
	"github.com/allot/allot/internal/trace"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// How long TryAlloc stays for cache that is on its way back to the driver. That takes milliseconds, unless the GPU is
// stuck.
const tryPatience = 500 * time.Millisecond

// stock is what is particular to the device actor: an allocator, under a budget. It implements lender.Stock.
type stock struct {
	budget    budget
	allocator allocator // nil once the device is closing down
	unit      int       // sizes are rounded up to this, which keeps every address aligned to it

	allocated, peak int64
	buffers         int

	patience *time.Timer // runs while tries are held
	overdue  bool        // it ran out, and the frees are still pending

	streams streamSet
	twin    *twin      // nil while checks are off
	log     *trace.Log // or nil

	finishing, finished bool
	finishErr           error
}

func (s *stock) place() core.Place { return s.budget.info.Place }

func (s *stock) open(settings settings) error {
	return fault.Shield(s.place(), func() (err error) {
		if failer, ok := s.budget.device.(devices.Failer); ok {
			failer.OnFailure(s.fail)
		}
		if s.allocator, err = chooseAllocator(&s.budget, settings.build); err == nil && s.budget.desk.Checks() != nil {
			s.twin, err = newTwin(s.allocator, &s.budget, settings.build != nil)
			s.allocator = s.twin
		}
		if err == nil && settings.log != nil {
			s.log = trace.NewLog(settings.log)
		}
		return err
	})
}

// fail marks the device failed. It is for any goroutine.
func (s *stock) fail(err error) {
	if !errors.Is(err, core.ErrDevice) {
		err = fmt.Errorf("%w: %v: %v", core.ErrDevice, s.place(), err) //nolint:errorlint // it must match nothing else
	}
	s.budget.desk.Post(func() { s.budget.desk.Fail(err) })
}

func (s *stock) Admit(r *lender.Request) error {
	if int64(r.Size) > s.budget.limit {
		return s.budget.tooLarge(r.Size)
	}
	if r.Alignment <= s.unit {
		r.Alignment = 1
	}
	return nil
}

func (s *stock) Take(size, alignment int) (core.Block, lender.Outlook, error) {
	block, err := s.allocator.AllocAligned((size+s.unit-1)&-s.unit, alignment)
	if err != nil {
		outlook, err := s.outlook(err)
		return core.Block{}, outlook, err
	}
	s.buffers++
	s.allocated += int64(size)
	s.peak = max(s.peak, s.allocated)
	if s.log != nil {
		s.log.Add(trace.Allocate, block.Addr, size)
	}
	return block, lender.Hopeless, nil
}

func (s *stock) outlook(err error) (lender.Outlook, error) {
	b := &s.budget
	refused := b.refused
	b.refused = false
	switch {
	case !errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrDevice):
		return lender.Hopeless, fault.Classify(s.place(), err)
	case b.pending > 0 && !s.overdue:
		return lender.Imminent, core.ErrOutOfMemory
	case refused:
		return lender.AfterWhile, err
	case s.streams.busy.Load() > 0 && s.buffers > 0:
		return lender.Imminent, core.ErrOutOfMemory
	case s.buffers == 0 && b.pending == 0:
		return lender.Hopeless, err
	}
	return lender.AfterFree, core.ErrOutOfMemory
}

func (s *stock) Put(block *ledger.Block) error {
	s.buffers--
	s.allocated -= int64(block.Size)
	if s.log != nil {
		s.log.Add(trace.Free, block.Memory.Addr, block.Size)
	}
	if err := s.allocator.Free(block.Memory); err != nil {
		return fault.Classify(s.place(), err)
	}
	return nil
}

func (s *stock) Locate(block *ledger.Block) transfer.Region {
	return transfer.Region{Medium: s.budget.device, Addr: block.Addr(), Size: block.Size}
}

func (s *stock) Room() int { return int(s.budget.limit - s.allocated) }

// shortage formats late: callers of TryAlloc mostly just match it.
type shortage struct {
	place core.Place
	size  int
	stats core.Stats
	tags  string
	cause error
}

func (s *stock) Shortage(size int, cause error) error {
	if s.log != nil {
		s.log.Add(trace.Skip, 0, size)
	}
	return &shortage{s.place(), size, s.stats(), s.budget.desk.Ledger().LargestTags(), cause}
}

func (e *shortage) Error() string {
	text := fmt.Sprintf("%v: %v: %d bytes asked; %d allocated, %d reserved, limit %d",
		core.ErrOutOfMemory, e.place, e.size, e.stats.Allocated, e.stats.Reserved, e.stats.Limit)
	if e.tags != "" {
		text += "; largest tags: " + e.tags
	}
	if e.cause != nil {
		text += " (" + e.cause.Error() + ")"
	}
	return text
}

func (e *shortage) Unwrap() error {
	if e.cause != nil {
		return e.cause
	}
	return core.ErrOutOfMemory
}

// Balance refuses the held tries once nothing more is on its way.
func (s *stock) Balance() {
	desk, pending := s.budget.desk, s.budget.pending > 0
	if !pending && s.patience != nil {
		s.patience.Stop()
		s.patience, s.overdue = nil, false
	}
	switch {
	case desk.Tries() == 0:
		s.streams.lookedFor = 0
	case (!pending || s.overdue) && s.streams.collecting(desk):
	case !pending || s.overdue:
		desk.FailTry(nil)
		desk.Unsettle()
	case s.patience == nil:
		var timer *time.Timer
		timer = time.AfterFunc(tryPatience, func() {
			desk.Post(func() {
				s.overdue = s.overdue || s.patience == timer
				desk.Unsettle()
			})
		})
		s.patience = timer
	}
}

func (s *stock) Flush(done func(error)) {
	if s.allocator == nil {
		done(nil)
		return
	}
	err := fault.Shield(s.place(), s.allocator.Flush)
	s.budget.desk.Unsettle()
	if err != nil || s.budget.pending == 0 {
		done(err)
		return
	}
	s.budget.flushers = append(s.budget.flushers, done)
}

func (s *stock) stats() core.Stats {
	b := &s.budget
	return core.Stats{
		Allocated: s.allocated, PeakAllocated: s.peak,
		Reserved: b.reserved, PeakReserved: b.peak, Limit: b.limit,
		Buffers: s.buffers, Waiters: b.desk.Waiters(), DriverCalls: b.calls,
	}
}

func (s *stock) Usage() lender.Usage {
	return lender.Usage{Allocated: s.allocated, Reserved: s.budget.reserved, Limit: s.budget.limit}
}

// ResetPeak implements lender.DeviceStock.
func (s *stock) ResetPeak() { s.peak, s.budget.peak = s.allocated, s.budget.reserved }

func (s *stock) Figures() *messages.Stats {
	stats := s.stats()
	return &messages.Stats{Figures: &messages.Stats_Device{Device: &messages.DeviceStats{
		Allocated: stats.Allocated, PeakAllocated: stats.PeakAllocated,
		Reserved: stats.Reserved, PeakReserved: stats.PeakReserved, Limit: stats.Limit,
		Buffers: int64(stats.Buffers), Waiters: int64(stats.Waiters), DriverCalls: stats.DriverCalls,
	}}}
}
