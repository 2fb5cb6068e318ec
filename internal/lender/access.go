package lender

import (
	"context"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
)

// Access says why a handle is opened.
type Access uint8

const (
	// ToCheck only finds out whether the handle is live. The region is empty if it has no memory.
	ToCheck Access = iota
	// ToAddress gives a lazy buffer its memory, and pins nothing.
	ToAddress
	// ToRead pins. A lazy buffer that has no memory yet is an error.
	ToRead
	// ToWrite pins, and gives a lazy buffer its memory.
	ToWrite
	// toZero pins a fresh grant for its receiver to clear.
	toZero
)

// Pin is an opened handle. If it was opened to read or write, its memory is not reused before Release.
type Pin struct {
	transfer.Region
	lender *Lender
	block  ledger.BlockID
	after  *step
}

// A step is a job that moves a block's bytes outside the turn. Steps on one block run in the order that they came.
type step struct {
	done chan struct{}
	// spoiled is set if the block is still not zeroed as promised. It fails the steps that queued behind.
	spoiled error
}

// Wait returns when the messages that reached the block earlier have taken effect.
func (p *Pin) Wait(ctx context.Context) error {
	if p.after == nil {
		return nil
	}
	select {
	case <-p.after.done:
		return p.after.spoiled
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Behind reports whether Wait may block.
func (p *Pin) Behind() bool { return p.after != nil }

// Release unpins.
func (p *Pin) Release() {
	if p.block != 0 {
		p.lender.unpin(p.block)
	}
}

func (d *Desk) open(key ledger.Key, access Access) (Pin, error) {
	id := d.ledger.Find(key)
	if id == 0 {
		return Pin{}, d.stale()
	}
	block := d.ledger.Block(id)
	if block.Lazy {
		if access == ToCheck {
			return Pin{}, nil
		}
		if err := d.materialize(block, access); err != nil {
			return Pin{}, err
		}
		if d.checks != nil {
			d.checks.Lend(d.stock.Locate(block), d.ledger.Note(key))
		}
	}
	pin := Pin{Region: d.stock.Locate(block), lender: d.lender}
	if access == ToCheck {
		return pin, nil
	}
	if access == toZero {
		block.Dirty = false
	} else if block.Dirty && d.tails[id] == nil {
		d.zero(id, func(error) {})
	}
	if len(d.tails) > 0 && (access != ToAddress || block.Dirty) {
		pin.after = d.tails[id]
	}
	if access != ToAddress {
		d.ledger.Hold(id)
		pin.block = id
	}
	return pin, nil
}

func (d *Desk) materialize(block *ledger.Block, access Access) error {
	if access == ToRead {
		return fmt.Errorf("%w: %v: a lazy buffer of %d bytes is read before anything was written", core.ErrInvalid, d.lender.Place(), block.Size)
	}
	if d.refusal != nil {
		return d.refusal
	}
	memory, _, err := d.stock.Take(block.Size, block.Alignment())
	if err != nil {
		return d.explain(block.Size, err)
	}
	block.Memory, block.Lazy = memory, false
	return nil
}

// leave ends a step's turn on a block, and its pin.
func (d *Desk) leave(id ledger.BlockID, s *step) {
	if d.tails[id] == s {
		delete(d.tails, id)
	}
	d.drop(id)
}

// zero clears a dirty block as its first step, and calls done in a later turn.
func (d *Desk) zero(id ledger.BlockID, done func(error)) {
	region, s := d.stock.Locate(d.ledger.Block(id)), &step{done: make(chan struct{})}
	d.ledger.Hold(id)
	d.tails[id] = s
	fault.Go(d.lender.Place(), func() error { return transfer.Zero(region) }, func(err error) {
		s.spoiled = err
		d.Post(func() {
			d.ledger.Block(id).Dirty = err != nil
			d.leave(id, s)
			done(err)
		})
		close(s.done)
	})
}
