package caching

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// This file moves the bytes of entries between tiers, on the cache's own goroutines.
//
// A tier may be slow or stuck, and must not keep an entry's room for that. So bytes go through a staging buffer, and each call of a tier
// runs on a goroutine of its own, which is abandoned if it makes no progress.

const (
	stagedAtOnce = 1 << 20
	tierPatience = time.Second
	// A tier makes room for a copy by giving up at most twice its size, and this much.
	tierSlack = 4 << 20
)

var (
	errStuck   = errors.New("allot: a tier makes no progress")
	errChanged = errors.New("allot: the entry has changed during its copy")
)

var stagings = sync.Pool{New: func() any { return new(make([]byte, stagedAtOnce)) }}

// call runs work, which uses a tier, and gives up on it after tierPatience. Then undo runs when work does return.
func (c *Cache) call(t *tier, work func() error, undo func()) error {
	if t.stuck.Load() >= mostCopiers {
		return errStuck
	}
	result, abandoned := make(chan error), make(chan struct{})
	fault.Go(t.device.Config().Place, work, func(err error) {
		select {
		case result <- err:
		case <-abandoned:
			undo()
			t.stuck.Add(-1)
		}
	})
	patience := time.NewTimer(tierPatience)
	defer patience.Stop()
	select {
	case err := <-result:
		return err
	case <-patience.C:
		t.stuckAt.Store(int64(c.clock()))
		t.stuck.Add(1)
		close(abandoned)
		return errStuck
	}
}

// A piece reads or writes the bytes at an offset.
type piece func(p []byte, offset int) error

// stage copies size bytes through a staging buffer.
func stage(ctx context.Context, size int, read, write piece) error {
	staging := stagings.Get().(*[]byte)
	for offset := 0; offset < size; offset += stagedAtOnce {
		p := (*staging)[:min(size-offset, stagedAtOnce)]
		err := ctx.Err()
		for _, step := range [...]piece{read, write} {
			if err == nil {
				err = step(p, offset)
			}
		}
		if err != nil {
			return err // a call that was abandoned may still use the staging buffer
		}
	}
	stagings.Put(staging)
	return nil
}

func reader(ref handle.Ref) piece {
	return func(p []byte, offset int) error {
		return handle.UsePart(context.Background(), ref, int64(offset), len(p), handle.ToRead, func(part transfer.Region) error {
			return transfer.Read(context.Background(), p, part)
		})
	}
}

func writer(ref handle.Ref) piece {
	return func(p []byte, offset int) error {
		return handle.UsePart(context.Background(), ref, int64(offset), len(p), handle.ToWrite, func(part transfer.Region) error {
			return transfer.Write(context.Background(), part, p)
		})
	}
}

// on makes each use of step a call of the tier, which may be given up.
func (c *Cache) on(t *tier, step piece) piece {
	return func(p []byte, offset int) error {
		return c.call(t, func() error { return step(p, offset) }, func() {})
	}
}

// copyDown copies the entries that are leaving to the lower tiers, until none is left.
func (c *Cache) copyDown() error {
	for {
		var w *watch
		var size int
		c.inTurn(func() {
			if w = c.nextLeaver(); w != nil {
				size = c.table.At(w.id).Size
			}
		})
		if w == nil {
			return nil
		}
		c.store(0, w, size, c.readerOfLeaver(w))
		c.inTurn(func() {
			if id := w.id; c.unwatch(w) {
				c.drop(id)
			}
		})
	}
}

// readerOfLeaver reads a block that no handle or pin keeps, since an idle entry counts in no budget.
func (c *Cache) readerOfLeaver(w *watch) piece {
	return func(p []byte, offset int) error {
		var id entries.ID
		var from transfer.Region
		c.inTurn(func() {
			if id = w.id; id != 0 {
				c.table.At(id).State |= reading
				c.caches.reading++
				from = c.caches.books.Source.Locate(c.blockOf(c.table.At(id)))
			}
		})
		if id == 0 {
			return errChanged
		}
		defer c.inTurn(func() {
			c.table.At(id).State &^= reading
			c.caches.reading--
			c.caches.books.NoteChange()
			c.removeIfUnused(id)
		})
		return fault.Shield(c.Config().Place, func() error { return transfer.Read(context.Background(), p, from.Slice(offset, len(p))) })
	}
}

// store copies an entry to the fastest tier that has room for it, starting at the tier with the index first.
func (c *Cache) store(first int, w *watch, size int, read piece) {
	for i := first; i < len(c.below); i++ {
		t := c.below[i]
		ref, err := c.takeRoom(i, size)
		if err != nil {
			continue
		}
		err = stage(context.Background(), size, read, c.on(t, writer(ref)))
		c.inTurn(func() {
			if err == nil && w.id != 0 && t.stop != nil && t.copies[w.id].Key() == 0 {
				c.addCopy(t, w.id, ref)
			} else {
				ref.Discard()
			}
		})
		return // a copy that has failed is abandoned, so that nobody waits for a second one
	}
}

// takeRoom gets a buffer on a tier, which passes its oldest copies down for that if it must.
func (c *Cache) takeRoom(level, size int) (handle.Ref, error) {
	t := c.below[level]
	if t.stuck.Load() > 0 && c.clock()-time.Duration(t.stuckAt.Load()) < tierPatience {
		return handle.Ref{}, errStuck // whoever waited for that copy must not wait as long again for the next
	}
	r := request.Request{Options: uninitialized(c.Name()), Size: size}
	r.Given, r.Spare = r.Given|request.IfSpare, true
	for freed := int64(0); ; {
		var ref handle.Ref
		err := c.call(t, func() (err error) {
			ref, err = t.device.RequestFuture(context.Background(), r).Result()
			return err
		}, func() { c.discard(ref) })
		if err == nil {
			return ref, nil
		}
		if !errors.Is(err, core.ErrOutOfMemory) || freed > 2*int64(size)+tierSlack {
			return handle.Ref{}, err
		}
		more := c.passDown(level, int64(size))
		if more == 0 {
			return handle.Ref{}, err
		}
		freed += more
	}
}

// relieve is the OnPressure of a tier.
func (c *Cache) relieve(level int, need int64) {
	var isOpen bool
	c.inTurn(func() {
		isOpen = c.closedUpTo == 0
		if isOpen {
			c.running++
		}
	})
	if isOpen {
		defer c.inTurn(c.endRunning)
		c.passDown(level, need)
	}
}

// passDown frees so many bytes of a tier's copies, if it has them. The only copy of an entry first goes to the next tier.
func (c *Cache) passDown(level int, bytes int64) (freed int64) {
	t := c.below[level]
	for freed < bytes {
		var w *watch
		var ref handle.Ref
		c.inTurn(func() {
			id := t.order.First()
			if ref = t.copies[id]; id == 0 {
				return
			}
			isElsewhere := c.table.At(id).State&resident != 0 || slices.ContainsFunc(c.below, func(other *tier) bool { return other != t && other.order.Has(id) })
			if isElsewhere || level == len(c.below)-1 {
				c.loseCopy(t, id)
				return
			}
			t.order.Leave(id)
			w = c.watchCopies(id)
		})
		if ref.Key() == 0 {
			return freed
		}
		freed += int64(ref.Size())
		if w != nil {
			c.store(level+1, w, ref.Size(), c.on(t, reader(ref)))
			c.inTurn(func() {
				if id := w.id; c.unwatch(w) && t.copies[id] == ref {
					c.loseCopy(t, id)
				}
			})
		}
	}
	return freed
}

// readCopy fills a buffer from a copy in a tier, once that tier has a place for another reader.
func (c *Cache) readCopy(ctx context.Context, from *tier, ref, into handle.Ref) error {
	select {
	case from.readers <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-from.readers }() // also if the cache's own device crashes
	return stage(ctx, into.Size(), c.on(from, reader(ref)), writer(into))
}

// copyUp fills a buffer from an entry's fastest copy, and reports whether it could. A copy that cannot be read is dropped.
func (c *Cache) copyUp(ctx context.Context, w *watch, into handle.Ref) bool {
	for {
		var from *tier
		var ref handle.Ref
		c.inTurn(func() {
			if i := slices.IndexFunc(c.below, func(t *tier) bool { return t.copies[w.id].Key() != 0 }); i >= 0 {
				from, ref = c.below[i], c.below[i].copies[w.id]
			}
		})
		if from == nil {
			return false
		}
		err := c.readCopy(ctx, from, ref, into)
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		c.inTurn(func() {
			if from.copies[w.id] == ref { // otherwise it has been passed down meanwhile
				c.loseCopy(from, w.id)
			}
		})
	}
}
