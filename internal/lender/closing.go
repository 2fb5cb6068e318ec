package lender

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// With no buffer out, a shutdown is a few turns from done. Close gives it this long even after its context has ended.
const lastTurns = 250 * time.Millisecond

type closure struct {
	begun, finished bool
	err             error // for Close to report; final once finished
	askers          []*asker
	children        map[*Lender]struct{}
}

func (c *closure) remember(err error) {
	if c.err == nil && !c.finished {
		c.err = err
	}
}

// Closing reports whether Close has begun.
func (d *Desk) Closing() bool { return d.closure.begun }

func (d *Desk) close() {
	if d.closure.begun {
		return
	}
	d.closure.begun = true
	d.refuseAll(fmt.Errorf("%w: %v: %s lends nothing more", core.ErrClosed, d.lender.Place(), d.lender.name))
	for child := range d.closure.children {
		child.BeginClose()
	}
}

// Fail refuses all waiters and later requests, here and in the pools, with err. Close still works.
func (d *Desk) Fail(err error) {
	if d.refusal != nil {
		return
	}
	d.refuseAll(err)
	for child := range d.closure.children {
		child.Fail(err)
	}
}

func (d *Desk) refuseAll(err error) {
	d.refusal, d.unsettled = err, true
	for d.waiters.Len()+d.tries.Len() > 0 {
		d.FailWaiter(err)
		d.FailTry(err)
	}
}

func (d *Desk) finishIfIdle() {
	c := &d.closure
	if !c.begun || c.finished || d.ledger.Held() > 0 || len(d.spent) > 0 || len(c.children) > 0 {
		return
	}
	done, err := d.stock.Finish()
	c.remember(err)
	if !done {
		return
	}
	c.finished = true
	if d.timer != nil {
		d.timer.Stop()
	}
	for _, connection := range d.connections {
		d.disconnect(connection)
	}
	l := d.lender
	l.unlist()
	l.box.Stop()
	l.box.Later(func() {
		if l.config.Parent != nil {
			l.config.Parent.Disown(l)
		}
		close(l.closed)
	})
	for _, a := range c.askers {
		d.conclude(a, c.err)
	}
	c.askers = nil
}

// BeginClose starts a Close, and does not wait.
func (l *Lender) BeginClose() { l.Post(l.desk.close) }

// Fail is Desk.Fail from outside. It does not wait.
func (l *Lender) Fail(err error) { l.Post(func() { l.desk.Fail(err) }) }

// Close waits for the actor to stop, or reports what is still out when ctx ends.
func (l *Lender) Close(ctx context.Context) error {
	l.BeginClose()
	select {
	case <-l.closed:
		return l.desk.closure.err
	case <-ctx.Done():
	}
	if out, _ := l.Live(context.WithoutCancel(ctx)); len(out) > 0 {
		return l.config.LeakError(out, ctx.Err())
	}
	select {
	case <-l.closed:
		return l.desk.closure.err
	case <-time.After(lastTurns):
		return fmt.Errorf("allot: %v: no buffer is out, but copies or driver work are still running: %w", l.Place(), ctx.Err())
	}
}

// Holding is a handle that is out.
type Holding struct {
	Place core.Place
	Size  int
	ledger.Note
	Key      ledger.Key // 0 for a buffer of a pool
	FarStack string     // stands for the Stack of another process
}

// noteOf gives what reports say of a live handle.
func (d *Desk) noteOf(key ledger.Key) ledger.Note {
	note := d.ledger.Note(key)
	if extension, ok := d.stock.(Extension); ok {
		note.Tag = extension.Describe(key)
	}
	return note
}

// Live lists the handles that are out, here and in the pools.
func (l *Lender) Live(ctx context.Context) ([]Holding, error) {
	type books struct {
		out      []Holding
		children []*Lender
	}
	b, err := Ask(ctx, l, func(d *Desk) (b books) {
		for key, id := range d.ledger.Handles() {
			if block := d.ledger.Block(id); !block.ForPool {
				b.out = append(b.out, Holding{Place: l.Place(), Size: block.Size, Note: d.noteOf(key)})
				if l.config.Kind == KindDevice {
					b.out[len(b.out)-1].Key = key
				}
			}
		}
		b.children = d.children()
		return b
	})
	for _, child := range b.children {
		out, childErr := child.Live(ctx)
		b.out, err = append(b.out, out...), errors.Join(err, childErr)
	}
	return b.out, err
}

// children gives the pools and queues, oldest first.
func (d *Desk) children() []*Lender {
	return slices.SortedFunc(maps.Keys(d.closure.children), func(a, b *Lender) int { return a.born.Compare(b.born) })
}

// Adopt makes a pool or queue close with this actor, which waits for it.
func (l *Lender) Adopt(child *Lender) error {
	return l.Do(func(d *Desk) error {
		if d.refusal == nil {
			d.closure.children[child] = struct{}{}
		}
		return d.refusal
	})
}

// Disown undoes Adopt.
func (l *Lender) Disown(child *Lender) {
	l.Post(func() {
		delete(l.desk.closure.children, child)
		l.desk.unsettled = true
	})
}
