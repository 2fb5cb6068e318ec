package pool

import (
	"errors"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lender"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// An item is a buffer that the pool has from its device.
type item struct {
	ref    lender.Ref
	region transfer.Region
}

func itemOf(ref lender.Ref, err error) (item, error) {
	if err != nil {
		return item{}, err
	}
	pin, err := ref.Address()
	if err != nil {
		return item{}, errors.Join(err, ref.Free())
	}
	return item{ref, pin.Region}, nil
}

// A shelf is the lender.Stock of a pool or a queue. The address of a block that it lends is the index of an item.
type shelf struct {
	desk   *lender.Desk
	device lender.Backend
	cfg    Config
	title  string

	items   []item
	vacant  []int // indexes with no item
	idle    []int // the last is the warmest in the cache
	count   int   // of items; count + len(growths) <= Max
	growths []*growth
}

func (s *shelf) add(it item) {
	index := len(s.items)
	if last := len(s.vacant) - 1; last >= 0 {
		index, s.vacant = s.vacant[last], s.vacant[:last]
		s.items[index] = it
	} else {
		s.items = append(s.items, it)
	}
	s.idle = append(s.idle, index)
	s.count++
}

// giveBack returns idle items to the device until keep are left in all.
func (s *shelf) giveBack(keep int) {
	for ; s.count > keep && len(s.idle) > 0; s.count-- {
		last := len(s.idle) - 1
		index := s.idle[last]
		if s.desk != nil && s.desk.Checks() != nil {
			s.desk.Checks().Forget(s.items[index].region.Addr)
		}
		s.items[index].ref.Discard()
		s.items[index], s.idle, s.vacant = item{}, s.idle[:last], append(s.vacant, index)
	}
}

func (s *shelf) place() core.Place { return s.device.Heritage().Info.Place }

func (s *shelf) Admit(r *lender.Request) error {
	if r.Alignment > s.cfg.Alignment && r.Alignment > s.device.Heritage().Unit {
		return fmt.Errorf("%w: %v: %s: alignment %d is above its Config's", core.ErrInvalid, s.place(), s.title, r.Alignment)
	}
	r.Size, r.Alignment = s.cfg.Size, 1
	return nil
}

func (s *shelf) Take(size, _ int) (core.Block, lender.Outlook, error) {
	last := len(s.idle) - 1
	switch {
	case last > 0 && s.desk.Checks() != nil:
		// The longest idle, so that a write after Free has time to land on poison.
		index := s.idle[0]
		s.idle = s.idle[1:]
		return core.Block{Addr: uintptr(index), Size: size}, lender.Decided, nil
	case last >= 0:
		index := s.idle[last]
		s.idle = s.idle[:last]
		return core.Block{Addr: uintptr(index), Size: size}, lender.Decided, nil
	case s.count < s.cfg.Max:
		return core.Block{}, lender.Imminent, core.ErrOutOfMemory
	}
	return core.Block{}, lender.AfterFree, core.ErrOutOfMemory
}

func (s *shelf) Put(block *ledger.Block) error {
	s.idle = append(s.idle, int(block.Memory.Addr))
	if s.count > s.cfg.Keep {
		s.desk.Unsettle()
	}
	return nil
}

func (s *shelf) Locate(block *ledger.Block) transfer.Region { return s.items[block.Memory.Addr].region }

func (s *shelf) Room() int { return s.cfg.Size }

// exhausted formats late: callers of TryRequest mostly just match it.
type exhausted struct {
	shelf *shelf // only what never changes is read
	inUse int
	cause error
}

func (s *shelf) Shortage(_ int, cause error) error {
	return &exhausted{s, s.stats().InUse, cause}
}

func (e *exhausted) Error() string {
	s := e.shelf
	text := fmt.Sprintf("%v: %v: %s has lent %d of at most %d buffers of %d bytes",
		core.ErrOutOfMemory, s.place(), s.title, e.inUse, s.cfg.Max, s.cfg.Size)
	if e.cause != nil {
		text += ", and cannot grow: " + e.cause.Error()
	}
	return text
}

func (*exhausted) Unwrap() error { return core.ErrOutOfMemory }

// Balance runs after the waiters were served, so an idle item means that nobody waits.
func (s *shelf) Balance() {
	keep := s.cfg.Keep
	if s.desk.Closing() {
		keep = 0
	}
	s.giveBack(keep)
	if s.count < s.cfg.Max {
		s.balanceGrowth()
	} else if s.desk.Tries() > 0 {
		s.refuseTry()
	}
}

// Flush has nothing to do: buffers above Keep go back as soon as they are idle.
func (*shelf) Flush(done func(error)) { done(nil) }

func (s *shelf) Finish() (bool, error) { return len(s.growths) == 0, nil }

func (s *shelf) stats() Stats {
	return Stats{InUse: s.count - len(s.idle), Idle: len(s.idle), Waiters: s.desk.Waiters()}
}

func (s *shelf) Usage() lender.Usage {
	size := int64(s.cfg.Size)
	return lender.Usage{Allocated: size * int64(s.stats().InUse), Reserved: size * int64(s.count), Limit: size * int64(s.cfg.Max)}
}

func (s *shelf) Figures() *messages.Stats {
	stats := s.stats()
	return &messages.Stats{Figures: &messages.Stats_Pool{Pool: &messages.PoolStats{
		InUse: int64(stats.InUse), Idle: int64(stats.Idle), Waiters: int64(stats.Waiters),
	}}}
}
