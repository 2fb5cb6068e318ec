package memory

import (
	"cmp"
	"errors"
	"math"

	"github.com/allot/allot/core"
)

// This file moves a tenant's block to a larger one, where there are no pages for both.
//
// The new block begins with only a few pages, and addresses for the rest. Each time that a piece has been copied, the old block
// loses those pages from its head, and the new one grows by as many in the same turn. To grow 24 MiB to 48 then takes 24 more, not 48.

// At most this many bytes are copied between two turns.
const mostInAPiece = 8 << 20

// Move is a move that is under way. It implements lending.Move.
type Move struct {
	memory   *Memory
	tenant   uint32
	from, to core.Block // as the limit counts them now
	start    uintptr    // where from began
	full     int        // the size that to will have
	owed     int        // pages that from has lost, and to has yet to gain

	// old and New are the blocks that have the bytes. New has its full size, though not yet all its pages.
	old, New core.Block
}

// BeginMove places the start of the new block. It is core.ErrOutOfMemory if even that costs more than spec allows.
func (m *Memory) BeginMove(old core.Block, spec Spec) (*Move, error) {
	from, page := m.countedAs(old), int(m.Page())
	whole := func(size int) int { return (size + page - 1) & -page }
	head := int(-from.Addr & uintptr(page-1))  // the old block's bytes below its first page boundary
	released := max(from.Size-head, 0) & -page // its whole pages, which the move frees
	full := m.round(spec.Size)
	first := min(spec.MostCost&-page, whole(full)) // what the new block begins with
	if !m.IsPaged() || first < max(whole(full)-released, whole(head)+page) {
		return nil, core.ErrOutOfMemory
	}
	spec.Size, spec.Most, spec.Leave = min(first, full), whole(full), 0
	to, err := m.Place(spec)
	if err != nil {
		return nil, err
	}
	move := &Move{memory: m, tenant: spec.Tenant, start: from.Addr, from: from, to: m.countedAs(to), full: full}
	move.old, move.New = old, core.Block{Addr: to.Addr, Size: full}
	if g := m.guarded; g != nil { // the bytes are in blocks that no limit counts
		if move.New, err = g.real.Resize(to, g.withGuard(full)); err != nil {
			return nil, errors.Join(err, m.FreeOf(spec.Tenant, to))
		}
	}
	return move, nil
}

// Shift is told how many bytes have been copied in all. It gives how far the next piece may reach. After an error it can be called again.
func (move *Move) Shift(copied int) (reach int, err error) {
	m := move.memory
	page := uintptr(m.Page())
	if at := min(move.start+uintptr(copied), endOf(move.from)-1) &^ (page - 1); at > move.from.Addr {
		head := blockBetween(move.from.Addr, at)
		before := move.from
		if move.from, err = m.placement.paged.CutHead(move.tenant, move.from, at); err != nil {
			return 0, err
		}
		m.entries.noteChange(before, move.from)
		m.idle.noteFreed(head)
		move.owed += head.Size &^ int(page-1)
	}
	if err := move.growTo(min(move.to.Size+move.owed, move.full)); err != nil {
		return 0, err
	}
	move.owed = 0
	return min(move.to.Size, copied+max(mostInAPiece, 2*int(page))), nil
}

// End frees what is left of the old block, and gives the new one all its pages. After an error it can be called again.
func (move *Move) End() error {
	return cmp.Or(move.freeOld(), move.growTo(move.full))
}

// Abandon is End for a move that has failed. It gives the new block as it is, for the caller to free.
func (move *Move) Abandon() (core.Block, error) {
	if move.memory.guarded != nil {
		return move.New, move.freeOld()
	}
	return move.to, move.freeOld()
}

func (move *Move) freeOld() error {
	m, rest := move.memory, move.from
	if rest.Size == 0 {
		return nil
	}
	move.from = core.Block{}
	if m.guarded != nil {
		m.guarded.countedAs[move.old.Addr], rest = rest, move.old
	}
	return m.FreeOf(move.tenant, rest)
}

// growTo must not stop halfway to let other turns run, since they could take the pages.
func (move *Move) growTo(size int) (err error) {
	m, d := move.memory, &move.memory.driver
	turnBytes, paused := d.turnBytes, d.paused
	d.turnBytes, d.paused = 0, false
	defer func() { d.turnBytes, d.paused = turnBytes, paused }()
	m.setTerms(Spec{Tenancy: Tenancy{Tenant: move.tenant, MostCost: math.MaxInt}})
	defer m.setTerms(Spec{})
	move.to, err = m.placement.Resize(move.to, size)
	if m.guarded != nil {
		m.guarded.countedAs[move.New.Addr] = move.to
	}
	m.Occupy(move.to)
	return err
}
