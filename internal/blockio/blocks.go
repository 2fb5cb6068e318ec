// Package blockio opens an actor's blocks, and runs the reads, writes, copies and zeroing that messages ask for. Bytes move
// outside the actor's turns, in the order that the requests reached each block.
package blockio

import (
	"github.com/allot/allot/core"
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
	// Workers runs the steps, and whatever else the actor does for messages outside its turns.
	Workers *Workers

	behind  map[stepOnBlock]*Job            // the job that is next
	steps   []steps                         // by block, as far as any has had one
	filling map[ledger.BlockID]*handle.Step // of the lazy blocks that wait for memory
}

// steps is those that are queued on a block.
type steps struct {
	last      *handle.Step
	inherited *handle.Step // stream work of the memory's last holder, or the zeroing behind it
}

func (bs *Blocks) stepsOn(id ledger.BlockID) steps {
	if int(id) >= len(bs.steps) {
		return steps{}
	}
	return bs.steps[id]
}

func (bs *Blocks) setLast(id ledger.BlockID, step *handle.Step) {
	for int(id) >= len(bs.steps) {
		bs.steps = append(bs.steps, steps{})
	}
	bs.steps[id].last = step
}

type stepOnBlock struct {
	step  *handle.Step
	block ledger.BlockID
}

// New makes the Blocks of an actor, whose turns post queues.
func New(books *lending.Books, waiters *lending.Waiters, unpinner handle.Unpinner, post func(func())) Blocks {
	return Blocks{
		books: books, waiters: waiters, unpinner: unpinner, post: post, Workers: new(Workers),
		behind: map[stepOnBlock]*Job{}, filling: map[ledger.BlockID]*handle.Step{},
	}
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
		return bs.openLazy(key, id, access)
	}
	pin := handle.Pin{Region: bs.books.Source.Locate(block), Unpinner: bs.unpinner}
	if bs.books.Place.Node != "" && pin.Revoked() != nil { // a pool on a mapped connection
		return handle.Pin{}, pin.Revoked()
	}
	if !access.Pins() && !block.Dirty && bs.stepsOn(id).inherited == nil {
		bs.books.Publish(key, block)
	}
	if access == handle.ToCheck {
		return pin, nil
	}
	if access == handle.ToZero {
		block.Dirty, pin.Fresh = false, bs.books.Source.Fresh(block)
	} else if block.Dirty && bs.stepsOn(id).last == nil {
		bs.ZeroAll(Party{}, []ledger.Key{key}, func(error) {})
	}
	if access.Pins() || block.Dirty {
		pin.After = bs.stepsOn(id).last
	} else if access == handle.ToView {
		pin.After = bs.stepsOn(id).inherited
	}
	if access.Pins() {
		books.Pin(id)
		pin.Block = id
	}
	return pin, nil
}

// endStep takes a step off a block, and its pin too.
func (bs *Blocks) endStep(id ledger.BlockID, step *handle.Step) {
	on := &bs.steps[id]
	if on.last == step {
		on.last = nil
	}
	if on.inherited == step {
		on.inherited = nil
	}
	if len(bs.behind) > 0 {
		bs.releaseNext(stepOnBlock{step, id})
	}
	bs.books.Unpin(id)
}

func (bs *Blocks) releaseNext(ended stepOnBlock) {
	if next := bs.behind[ended]; next != nil {
		delete(bs.behind, ended)
		next.Release(nil)
	}
}

func newStep() *handle.Step { return &handle.Step{Done: make(chan struct{})} }

func (bs *Blocks) beginStep(id ledger.BlockID, step *handle.Step) {
	bs.books.Ledger.Pin(id)
	bs.setLast(id, step)
}

// ZeroAll clears the dirty blocks of live handles, as their first step and on one goroutine. It calls done in a later turn.
func (bs *Blocks) ZeroAll(party Party, keys []ledger.Key, done func(error)) {
	step, ids := newStep(), make([]ledger.BlockID, len(keys))
	for i, key := range keys {
		ids[i] = bs.books.Ledger.Find(key)
		bs.beginStep(ids[i], step)
	}
	bs.zero(party, step, ids, done)
}

// zero is the work of a step that has begun on each block.
func (bs *Blocks) zero(party Party, step *handle.Step, ids []ledger.BlockID, done func(error)) {
	books, regions, fresh := &bs.books.Ledger, make([]transfer.Region, len(ids)), make([]core.Block, len(ids))
	for i, id := range ids {
		regions[i], fresh[i] = bs.books.Source.Locate(books.Block(id)), bs.books.Source.Fresh(books.Block(id))
	}
	bs.Workers.Go(party, bs.books.Place, func() (err error) {
		for i := 0; i < len(regions) && err == nil; i++ {
			err = transfer.ZeroExcept(regions[i], fresh[i])
		}
		return err
	}, func(err error) {
		step.Err = err
		bs.post(func() {
			for _, id := range ids {
				books.Block(id).Dirty = err != nil
				bs.endStep(id, step)
			}
			done(err)
		})
		close(step.Done)
	})
}
