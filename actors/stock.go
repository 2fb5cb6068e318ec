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
	return block, lender.Decided, nil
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
