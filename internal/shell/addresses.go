package shell

import (
	"cmp"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
)

// BufferAt is actors.Device.BufferAt.
func (d *Front) BufferAt(addr uintptr) (handle.Ref, error) {
	b, err := d.Backend()
	if err != nil {
		return handle.Ref{}, err
	}
	if d.local == nil {
		return handle.Ref{}, fmt.Errorf("%w: %v: a connection cannot find a buffer by its address", core.ErrInvalid, b.Config().Place)
	}
	if ref, found := d.local.bufferAt(addr); found {
		return ref, nil
	}
	return handle.Ref{}, fmt.Errorf("%w: %v: no buffer that is out starts at %#x", core.ErrFreed, b.Config().Place, addr)
}

func (s *Scope) bufferAt(addr uintptr) (ref handle.Ref, found bool) {
	var pools []backend.Child
	var searching bool
	search := func(b *Budget) error {
		books := &b.State.Books
		if books.Tracker != nil { // a queue's handles are packets
			return nil
		}
		key, isSure := books.Ledger.PrimaryAt(addr, func(block *ledger.Block) uintptr { return books.Source.Locate(block).Addr })
		searching = !isSure
		switch block := books.Ledger.BlockOf(key); {
		case key == 0 || block.Entry != 0: // the handles of a cache's entry are its readers'
		case block.ForPool:
			pools = b.children.List()
		case books.Budgets.Of(block).IsWithin(&b.Budget):
			ref, found = s.actor.heldAs(key, block)
		}
		return nil
	}
	err := s.DoLightly(search) // fails only if the device has crashed, and then nothing is found
	for err == nil && searching {
		err = s.DoLightly(search)
	}
	for _, pool := range pools { // a turn may not wait for another actor
		if ref, found = pool.(*Scope).bufferAt(addr); found {
			break
		}
	}
	return ref, found
}

// heldAs gives the handle that holds a block now, if any. The ledger is out of date about a block that is on lease.
func (a *Actor) heldAs(key ledger.Key, block *ledger.Block) (ref handle.Ref, isHeld bool) {
	holder, size, isLeased := a.table.Holder(key.Slot())
	if !isLeased {
		return handle.Whole(a.id, key, block.Size), true
	}
	return handle.Whole(a.id, holder, cmp.Or(a.config.PoolSize, size)), holder != 0
}
