// Package lender is what the device, pool and queue actors have in common: handles, waiters, owners, closing, and the
// two doors. What differs, where memory comes from, is a Stock.
//
// An actor has two sides. Its Lender is the outside, safe for any goroutine: each method is a message. Its Desk is the
// inside, and is touched only in a turn.
package lender

import (
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// Stock is the memory that an actor lends. Its methods are called in turns.
type Stock interface {
	// Admit completes a request, or refuses one that could never be served.
	Admit(*Request) error
	// Take gives memory, or an error.
	Take(size, alignment int) (core.Block, Outlook, error)
	// Put takes back a spent block.
	Put(*ledger.Block) error
	// Locate says where a block's bytes are.
	Locate(*ledger.Block) transfer.Region
	// Room is a size above which Take would fail.
	Room() int
	// Shortage is the core.ErrOutOfMemory for a request that gives up. The cause is Take's error, or nil.
	Shortage(size int, cause error) error
	// Balance runs at the end of each unsettled turn, once the waiters have had their chance.
	Balance()
	// Flush gives back idle memory, and calls done in this turn or a later one.
	Flush(done func(error))
	// Finish gives back everything, once nothing is lent. Until it is done, each unsettled turn calls it again.
	Finish() (done bool, err error)
	// Usage is for reports.
	Usage() Usage
	// Figures answers GetStats.
	Figures() *messages.Stats
}

// DeviceStock is the Stock of a device.
type DeviceStock interface {
	ResetPeak()
	Picture() Picture
}

// Outlook says what may become of a request.
type Outlook uint8

const (
	// Decided requests are granted, or fail at once with Take's error.
	Decided Outlook = iota
	// AfterFree requests may wait for memory to come back.
	AfterFree
	// AfterWhile requests may wait too, and are retried on a timer: the shortage is someone else's.
	AfterWhile
	// Imminent means that memory may be on its way. Even a request that may not wait is held, until FailTry.
	Imminent
)

// Desk is the state of an actor.
type Desk struct {
	lender *Lender
	stock  Stock
	ledger ledger.Ledger

	waiters line.Line[*Waiter]
	tries   line.Line[*Waiter] // may not wait for room, and are held only while the outlook is Imminent
	serving *Waiter            // whom a crash in Take would belong to
	timer   *time.Timer
	wakeAt  time.Time // zero while the timer is not set

	waited   time.Duration
	refusals int64
	checks   *checks.Book // nil while they are off

	owners      owners
	connections map[uint64]*connection
	spent       []ledger.Block // to be Put; kept here so that a crash in one Put loses no other

	parked     map[askerID][]*Waiter // raw requests, for Cancel
	grants     []*heldGrant
	dones      slab[messages.Done]
	allocateds slab[allocated]
	tails      map[ledger.BlockID]*step

	unsettled, settling bool
	refusal             error // why there is no new memory: closing, or failed
	closure             closure
}

// Ledger gives the books, to read.
func (d *Desk) Ledger() *ledger.Ledger { return &d.ledger }

// Checks gives the book of the misuse checks, or nil while they are off.
func (d *Desk) Checks() *checks.Book { return d.checks }

// Waiters counts the requests that wait for room.
func (d *Desk) Waiters() int { return d.waiters.Len() }

// Tries counts the requests that are held because the outlook was Imminent.
func (d *Desk) Tries() int { return d.tries.Len() }

// Refusal says why the actor lends nothing more, or is nil.
func (d *Desk) Refusal() error { return d.refusal }

// Unsettle has this turn end by serving waiters, balancing the stock, and finishing a Close.
func (d *Desk) Unsettle() { d.unsettled = true }

// Post queues a turn for work. Unlike the rest of Desk, it is for any goroutine.
func (d *Desk) Post(work func()) { d.lender.Post(work) }

func (d *Desk) settle() {
	d.settling = true
	for d.unsettled {
		d.unsettled = false
		for len(d.spent) > 0 {
			block := d.spent[len(d.spent)-1]
			d.spent = d.spent[:len(d.spent)-1]
			d.closure.remember(d.put(&block))
		}
		d.serve()
		d.stock.Balance()
		d.finishIfIdle()
	}
	d.settling = false
}

func (d *Desk) stale() error {
	return fmt.Errorf("%w: %v: the handle is not one that %s has out", core.ErrFreed, d.lender.Place(), d.lender.name)
}

// Free ends a handle.
func (d *Desk) Free(key ledger.Key) error {
	id := d.ledger.Find(key)
	if id == 0 {
		return d.stale()
	}
	if owner := d.ledger.Retire(key); owner != 0 {
		d.letGo(d.owners.byID[owner])
	}
	if !d.ledger.Drop(id) {
		return nil
	}
	d.unsettled = d.unsettled || d.refusal != nil || d.waiters.Len()+d.tries.Len() > 0
	if block := d.ledger.Block(id); !block.Lazy {
		return d.put(block)
	}
	return nil
}

func (d *Desk) put(block *ledger.Block) error {
	if d.checks != nil {
		d.checks.Return(d.stock.Locate(block).Addr)
	}
	return d.stock.Put(block)
}

// FreeCall is Free for a typed call, which has its caller's stack while checks are on.
func (d *Desk) FreeCall(c *Call) error {
	if d.checks != nil {
		if id := d.ledger.Find(c.Key); id != 0 && !d.ledger.Block(id).Lazy {
			d.checks.Freed(d.stock.Locate(d.ledger.Block(id)).Addr, c.Request.Note.Stack)
		}
	}
	return d.Free(c.Key)
}

// drop takes a hold from a block, when nobody is there to hear of an error: Close reports it.
func (d *Desk) drop(id ledger.BlockID) {
	if !d.ledger.Drop(id) {
		return
	}
	d.unsettled = true
	if block := d.ledger.Block(id); !block.Lazy {
		d.spent = append(d.spent, *block)
	}
}

func (d *Desk) retain(c *Call) error {
	id := d.ledger.Find(c.Key)
	if id == 0 {
		return d.stale()
	}
	c.Key = d.ledger.Issue(id, ledger.Note{Tag: d.ledger.Note(c.Key).Tag, Stack: c.Request.Note.Stack}, d.takeOn(&c.Request).number())
	return nil
}

func (d *Desk) give(c *Call) error {
	old := c.Key
	id := d.ledger.Find(old)
	if id == 0 {
		return d.stale()
	}
	if err := d.checkOwner(c.Request.Owner); err != nil {
		return err
	}
	c.Key = d.ledger.Issue(id, d.ledger.Note(old), d.takeOn(&c.Request).number())
	return d.Free(old)
}
