package device

import (
	"cmp"
	"errors"
	"time"

	"github.com/allot/allot/actors/internal/caching"
	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
)

// This file is the part of the source that gives out blocks, and takes them back.

func (s *source) Take(want *lending.Want) (ledger.Memory, admission.Obstacle, error) {
	if want.Count != ledger.NoCount {
		return s.count(*want, 0)
	}
	var block core.Block
	var err error
	switch {
	case s.caches != nil:
		err = s.withRoom(want, s.padded(want, want.Size), func() (err error) {
			block, err = s.memory.Place(specOf(*want))
			return err
		})
	case want.Leave == 0 && want.Tenant == 0 && want.Most == 0 && !want.Inspects && (want.Stream == nil || s.memory.BusyBytes() == 0):
		block, err = s.memory.Alloc(want.Size, want.Alignment)
	default:
		block, err = s.memory.Place(specOf(*want))
	}
	if err != nil {
		obstacle, err := s.obstacle(*want, err)
		return ledger.Memory{}, obstacle, err
	}
	s.lent(block, want.Size, want.Inspects)
	return ledger.Memory{Block: block}, admission.None, nil
}

func (s *source) TakeAll(want lending.Want, sizes []int, into []ledger.Memory) (admission.Obstacle, error) {
	if want.Count != ledger.NoCount {
		return s.countAll(want, sizes, into)
	}
	var sum int64
	for _, size := range sizes {
		if s.caches != nil && (size > 0 || want.Most > 0) {
			sum += s.padded(&want, size)
		}
	}
	if err := s.withRoom(&want, sum, func() error { return s.placeAll(want, sizes, into) }); err != nil {
		return s.obstacle(want, err)
	}
	for i, size := range sizes {
		if size > 0 || want.Most > 0 {
			s.lent(into[i].Block, size, want.Inspects)
		}
	}
	return admission.None, nil
}

func (s *source) placeAll(want lending.Want, sizes []int, into []ledger.Memory) (err error) {
	parts, err := s.memory.Plan(sizes, specOf(want))
	if err != nil {
		return err
	}
	taken := 0
	defer func() { // after a crash too
		if taken < len(parts) {
			for _, part := range parts[:taken] {
				err = cmp.Or(s.memory.FreeOf(want.Tenant, into[part.Index].Block), err)
			}
		}
	}()
	inUse, later := s.memory.InUse(), int64(0)
	for _, part := range parts {
		later += s.memory.LeastTaken(part.Spec)
	}
	for _, part := range parts {
		later -= s.memory.LeastTaken(part.Spec)
		part.MostCost = int(want.MostCost - (s.memory.InUse() - inUse))
		if !s.memory.IsPaged() && part.Ahead == 0 { // each later part may need a chunk of its own
			part.MostCost = max(part.MostCost-int(later), min(part.MostCost, int(s.memory.LeastTaken(part.Spec))))
		}
		into[part.Index].Block, err = s.memory.Place(part.Spec)
		if err != nil {
			return err
		}
		taken++
	}
	return nil
}

func specOf(want lending.Want) memory.Spec {
	return memory.Spec{
		Size: want.Size, Alignment: want.Alignment, Most: want.Most, Leave: want.Leave, Stream: want.Stream, Inspects: want.Inspects,
		Tenancy: memory.Tenancy{Tenant: want.Tenant, MostCost: int(want.MostCost), Ahead: int(want.Ahead), Left: int(want.Left)},
	}
}

// lent follows each block that is given out or resized. If the block is to be inspected, Inspect occupies it.
func (s *source) lent(block core.Block, size int, inspects bool) {
	s.note(logAllocate, block.Addr, size)
	if !inspects {
		s.memory.Occupy(block)
	}
}

func (s *source) Inspect(dirty []core.Block, block *ledger.Block, from int, budget uint64) []core.Block {
	dirty = s.memory.Inspect(dirty, core.Block{Addr: block.Addr() + uintptr(from), Size: block.Size - from}, budget)
	s.memory.Occupy(block.Memory.Block)
	return dirty
}

func (s *source) Resize(block *ledger.Block, from int, want lending.Want) (admission.Obstacle, error) {
	if want.Count = block.Memory.Count; want.Count != ledger.NoCount {
		counted, obstacle, err := s.count(want, block.Memory.Size)
		block.Memory = counted
		return obstacle, err
	}
	before := block.Memory.Block
	resized := before
	err := s.withRoom(&want, int64(max(want.Size-from, 0)), func() (err error) {
		resized, err = s.memory.Resize(resized, specOf(want), block.IsPinned())
		return err
	})
	block.Memory.Block = resized
	switch {
	case errors.Is(err, core.ErrTooLarge):
		return admission.None, lending.ErrMustMove
	case err != nil:
		return s.obstacle(want, err)
	}
	s.note(logFree, before.Addr, from)
	s.lent(resized, want.Size, want.Inspects)
	return admission.None, nil
}

func (s *source) Awaits(want lending.Want) admission.Obstacle {
	if s.room.isPending() || s.streams.AwaitsPoll(want.Ticket) {
		return admission.AwaitsReclaim
	}
	return admission.AwaitsFree
}

// obstacle says what a request that failed with err may wait for.
func (s *source) obstacle(want lending.Want, err error) (admission.Obstacle, error) {
	switch {
	case errors.Is(err, memory.ErrFetching):
		return admission.AwaitsDriver, core.ErrOutOfMemory
	case errors.Is(err, caching.ErrLeaving):
		return admission.AwaitsTiers, core.ErrOutOfMemory
	case errors.Is(err, memory.ErrLater):
		return admission.AwaitsReclaim, core.ErrOutOfMemory
	case !errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrDevice):
		return admission.None, fault.Classify(s.place, err)
	case s.memory.IsPaused() || s.room.isPending() || s.isReclaiming(time.Now()):
		return admission.AwaitsReclaim, core.ErrOutOfMemory
	case memory.IsDriverRefusal(err):
		s.room.noteDriverRefused()
		return admission.AwaitsTime, errors.Unwrap(err)
	case !s.mayGainRoom(want):
		return admission.None, err
	case want.Try && s.streams.AwaitsPoll(want.Ticket):
		return admission.AwaitsReclaim, core.ErrOutOfMemory
	case s.memory.BusyBytes() > 0:
		return admission.AwaitsWork, core.ErrOutOfMemory
	}
	return admission.AwaitsFree, core.ErrOutOfMemory
}

// mayGainRoom is false if nothing is left that could come back for a request, so that it would wait for ever.
func (s *source) mayGainRoom(want lending.Want) bool {
	others := s.budget.Figures().Blocks
	if want.Holds {
		others--
	}
	isOnItsWay := s.memory.PendingFrees() > 0 || s.memory.BusyBytes() > 0 || s.memory.IsFetching()
	return others != 0 || isOnItsWay || s.room.IsShort() || want.Spare && s.caches.HasIdle()
}

func (s *source) Put(block *ledger.Block) error {
	if block.Adopted {
		s.putAdopted(block)
		return nil
	}
	if !block.Memory.HasBytes() {
		_, _, err := s.count(lending.Want{Count: block.Memory.Count, Tenant: block.Budget}, block.Memory.Size)
		return err
	}
	s.note(logFree, block.Memory.Addr, block.Size)
	return s.memory.FreeOf(block.Budget, block.Memory.Block)
}

func (s *source) Reuser() lending.Reuser {
	if s.memory.Busy() == nil {
		return nil
	}
	return (*reuser)(s)
}

// reuser is a source as a lending.Reuser.
type reuser source

func (r *reuser) PutBusy(block *ledger.Block, w *handle.Work) error {
	(*source)(r).note(logFree, block.Memory.Addr, block.Size)
	return r.memory.Busy().Put(block.Budget, block.Memory.Block, w)
}

func (r *reuser) Inherit(block *ledger.Block) *handle.Work {
	w := r.memory.Busy().Inherit(block)
	r.peakWithBusy = max(r.peakWithBusy, r.budget.Figures().Used+r.memory.BusyBytes())
	return w
}

func (r *reuser) Ended(w *handle.Work) bool { return r.memory.Busy().Ended(w) }
