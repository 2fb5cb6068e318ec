package blockio

import (
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/transfer"
)

// A fill is a lazy block's request for memory. If the request must wait for the device to reclaim memory, the fill becomes
// the block's first step, so that every use of the block waits behind it.
type fill struct {
	blocks *Blocks
	waiter lending.Waiter
	step   *handle.Step
}

func (bs *Blocks) openLazy(key ledger.Key, id ledger.BlockID, access handle.Access) (handle.Pin, error) {
	if access == handle.ToCheck {
		return handle.Pin{}, nil
	}
	size := bs.books.Ledger.Block(id).Size
	if bs.filling[id] == nil {
		if access == handle.ToRead {
			return handle.Pin{}, fmt.Errorf("%w: %v: a lazy buffer of %d bytes is read before anything was written", core.ErrInvalid, bs.books.Place, size)
		}
		if stream := bs.books.Like(key).Stream; stream != nil {
			if err := bs.Works.Release(stream); err != nil {
				return handle.Pin{}, err
			}
		}
		f := &fill{blocks: bs}
		mustPark, err := bs.waiters.Fill(key, &f.waiter)
		if err != nil {
			return handle.Pin{}, err
		}
		if !mustPark {
			return bs.openBlock(key, access)
		}
		f.waiter.Request.Stream = nil // those who wait for this step would not wait for inherited work too
		f.step, f.waiter.Reply = newStep(), f
		bs.beginStep(id, f.step)
		bs.filling[id] = f.step
		bs.waiters.Park(&f.waiter, time.Now())
	}
	pin := handle.Pin{Region: transfer.Region{Size: size}, Unpinner: bs.unpinner, After: bs.stepsOn(id).last, Filling: bs.filling[id]}
	if access.Pins() {
		bs.books.Ledger.Pin(id)
		pin.Block = id
	}
	return pin, nil
}

func (*fill) Abandoned() bool { return false }

func (f *fill) Answer(_ ledger.Key, err error) {
	bs, id := f.blocks, f.waiter.Lazy
	delete(bs.filling, id)
	f.step.Err = err
	if err == nil {
		block := bs.books.Ledger.Block(id)
		f.step.Region = bs.books.Source.Locate(block)
		if block.Dirty {
			bs.prepareClearing(Party{}, f.step, []ledger.BlockID{id}, func(error) {})()
			return
		}
	}
	bs.endStep(id, f.step)
	close(f.step.Done)
}
