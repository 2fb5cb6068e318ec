package lending

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// This file gives a claim's block a larger one to move to.
//
// A move needs both blocks for a moment. That is the device's business, so the claim is asked only for the difference: the old block's
// bytes stop counting when the new one's begin to. The moment needs no place in the test of safety, since it ends without a wait. But
// the room must be there at once, because two jobs that both waited to move would deadlock.

// PiecewiseMove is a move for which there were no pages for both blocks. The old handle has ended, and the new block is pinned.
type PiecewiseMove struct {
	From, To transfer.Region

	books *Books
	move  Move
	block ledger.BlockID
}

// move serves a request that Moves.
func (rs *Resizes) move(in *admission.Budget, r *request.Request, want Want, w *Waiter, e *admission.Entry) (ledger.Key, admission.Obstacle, error) {
	b := rs.books
	old, err := rs.Resizable(r.Resizes)
	if err != nil {
		return 0, admission.None, err
	}
	want.Size, want.Try = want.Size+old.Size, true // it may not wait
	var pieces Move
	memory, obstacle, err := b.Source.Take(&want)
	if isShort := errors.Is(err, core.ErrOutOfMemory) && !obstacle.HoldsATry(); isShort && old.IsPinned() {
		return 0, admission.None, ErrMustMove // so that the Resize waits for the pins again
	} else if isShort {
		pieces, memory, obstacle, err = b.Tenants.BeginMove(old, want)
	}
	if errors.Is(err, core.ErrOutOfMemory) && !obstacle.HoldsATry() {
		return 0, admission.None, fmt.Errorf("%w: to grow, the buffer must move, and there is no room for both its sizes; make it Growable", err)
	} else if err != nil {
		return 0, obstacle, err
	}

	from := b.Source.Locate(old)
	rs.setLeaving(old, true)
	rs.arriving = pieces != nil
	key := b.lend(in, r, want.Size, memory, b.ownerFor(r, w), e)
	rs.arriving = false
	if pieces != nil {
		id := b.Ledger.Find(key)
		b.Ledger.Pin(id)
		rs.moves[key] = &PiecewiseMove{from, b.Source.Locate(b.Ledger.Block(id)), b, pieces, id}
		rs.leaveToMove(in, r.Resizes)
	}
	return key, admission.None, nil
}

// leaveToMove ends a block whose memory a Move has taken over.
func (rs *Resizes) leaveToMove(in *admission.Budget, key ledger.Key) {
	b := rs.books
	block := b.Ledger.BlockOf(key)
	b.Queue.Credit(in, admission.Lent{}, block.Mark)
	block.Lazy = true
	b.Drop(key)
}

func (rs *Resizes) setLeaving(block *ledger.Block, leaving bool) {
	b := rs.books
	before := b.lent(block, block.Size)
	block.Leaving = leaving
	b.Queue.Recount(b.Budgets.Of(block), before, b.lent(block, block.Size), block.Mark)
}

// EndMove keeps one of the two blocks of a move, and frees the other. If the old handle was freed or shared meanwhile, that is an
// error, and the new block goes.
func (rs *Resizes) EndMove(old, moved ledger.Key, copied bool) (err error) {
	b := rs.books
	from, to := b.Ledger.BlockOf(old), b.Ledger.BlockOf(moved)
	wasLeaving := from.Leaving
	from.Leaving = false
	_, err = rs.Resizable(old)
	from.Leaving = wasLeaving
	if err == nil && copied {
		b.Drop(old)
		return nil
	}
	if wasLeaving && b.Ledger.Find(moved) != 0 {
		rs.setLeaving(to, true)
	}
	if wasLeaving {
		rs.setLeaving(from, false)
	}
	b.Drop(moved)
	return err
}

// TakeMove gives the PiecewiseMove that has granted a handle, or nil. The caller must End it.
func (rs *Resizes) TakeMove(key ledger.Key) *PiecewiseMove {
	defer delete(rs.moves, key)
	return rs.moves[key]
}

// Shift follows the copy of so many bytes, and gives how far the next piece may reach.
func (m *PiecewiseMove) Shift(copied int) (reach int, err error) {
	defer m.changed()
	return m.move.Shift(copied)
}

// End completes the move, or after a failure gives up the old block's memory. After core.ErrOutOfMemory it must be called again.
func (m *PiecewiseMove) End(copied bool) (err error) {
	b := m.books
	block := b.Ledger.Block(m.block)
	defer m.changed()
	if b.Checks != nil && m.From.Size > 0 {
		b.Checks.Return(m.From.Addr)
		m.From.Size = 0
	}
	if copied {
		err = m.move.End()
	}
	if errors.Is(err, core.ErrOutOfMemory) && !errors.Is(err, core.ErrDevice) {
		return err
	}
	if !copied || err != nil {
		var freeErr error
		block.Memory.Block, freeErr = m.move.Abandon()
		block.Foreign, err = true, cmp.Or(err, freeErr)
	}
	block.Arriving = false
	b.Unpin(m.block)
	return err
}

func (m *PiecewiseMove) changed() {
	b := m.books
	b.changes++
	b.NoteFootprint(b.Budgets.Of(b.Ledger.Block(m.block)))
}
