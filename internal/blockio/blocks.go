// Package blockio opens an actor's blocks, and runs the reads, writes, copies and zeroing that messages ask for. Bytes move
// outside the actor's turns, in the order that the requests reached each block.
package blockio

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/transfer"
)

// Blocks is one actor's part of that. It is used only in its turns.
type Blocks struct {
	books    *lending.Books
	waiters  *lending.Waiters
	unpinner handle.Unpinner
	post     func(func())
	lastStep map[ledger.BlockID]*handle.Step
}

// New makes the Blocks of an actor, whose turns post queues.
func New(books *lending.Books, waiters *lending.Waiters, unpinner handle.Unpinner, post func(func())) Blocks {
	return Blocks{books, waiters, unpinner, post, map[ledger.BlockID]*handle.Step{}}
}

// Open gives all of a handle's block.
func (bs *Blocks) Open(key ledger.Key, access handle.Access) (handle.Pin, error) {
	books := &bs.books.Ledger
	id := books.Find(key)
	if id == 0 {
		return handle.Pin{}, bs.books.Stale()
	}
	block := books.Block(id)
	if block.Lazy {
		if access == handle.ToCheck {
			return handle.Pin{}, nil
		}
		if err := bs.materialize(key, block.Size, access); err != nil {
			return handle.Pin{}, err
		}
	}
	pin := handle.Pin{Region: bs.books.Source.Locate(block), Unpinner: bs.unpinner}
	if access == handle.ToCheck {
		return pin, nil
	}
	if access == handle.ToZero {
		block.Dirty = false
	} else if block.Dirty && bs.lastStep[id] == nil {
		bs.Zero(id, func(error) {})
	}
	if len(bs.lastStep) > 0 && (access != handle.ToAddress || block.Dirty) {
		pin.After = bs.lastStep[id]
	}
	if access != handle.ToAddress {
		books.Pin(id)
		pin.Block = id
	}
	return pin, nil
}

func (bs *Blocks) materialize(key ledger.Key, size int, access handle.Access) error {
	if access == handle.ToRead {
		return fmt.Errorf("%w: %v: a lazy buffer of %d bytes is read before anything was written", core.ErrInvalid, bs.books.Place, size)
	}
	return bs.waiters.Materialize(key)
}

// endStep takes a step off a block, and its pin too.
func (bs *Blocks) endStep(id ledger.BlockID, step *handle.Step) {
	if bs.lastStep[id] == step {
		delete(bs.lastStep, id)
	}
	bs.books.Unpin(id)
}

// Zero clears a dirty block as its first step, and calls done in a later turn.
func (bs *Blocks) Zero(id ledger.BlockID, done func(error)) {
	books := &bs.books.Ledger
	region, step := bs.books.Source.Locate(books.Block(id)), &handle.Step{Done: make(chan struct{})}
	books.Pin(id)
	bs.lastStep[id] = step
	fault.Go(bs.books.Place, func() error { return transfer.Zero(region) }, func(err error) {
		step.ZeroingErr = err
		bs.post(func() {
			books.Block(id).Dirty = err != nil
			bs.endStep(id, step)
			done(err)
		})
		close(step.Done)
	})
}
