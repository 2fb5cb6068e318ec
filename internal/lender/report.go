package lender

import (
	"context"
	"errors"
	"time"

	"github.com/allot/allot/internal/ledger"
)

// Usage is an actor's memory, in bytes. A pool reserves the buffers that it has, and its limit is Max of them.
type Usage struct{ Allocated, Reserved, Limit int64 }

// Holder is the live handles that have one tag and stack.
type Holder struct {
	ledger.Note
	Buffers int
	Bytes   int64 // each block counts once, for one of its handles
}

// Cell is one of the equal parts of a device's addresses. What is neither live nor cached was given back.
type Cell struct{ Live, Cached int64 }

// Picture is a device's addresses, from the lowest that it has used to the highest.
type Picture struct {
	CellBytes int64
	Cells     []Cell
}

// Report is what there is to see of an actor and its pools.
type Report struct {
	Name string
	Kind Kind
	Usage
	Waiters  int
	Waited   time.Duration // by all the requests whose wait has ended
	Refusals int64         // answers of core.ErrOutOfMemory
	Pools    []Report

	// These are there only in a detailed report, which reads every handle.
	Holders []Holder
	Picture Picture
}

// Report looks at the actor, and then at each pool.
func (l *Lender) Report(ctx context.Context, detailed bool) (Report, error) {
	type look struct {
		Report
		children []*Lender
	}
	seen, err := Ask(ctx, l, func(d *Desk) look {
		r := Report{Name: l.name, Kind: l.config.Kind, Usage: d.stock.Usage(), Waiters: d.Waiters(), Waited: d.waited, Refusals: d.refusals}
		if device, ok := d.stock.(DeviceStock); ok && detailed {
			r.Picture = device.Picture()
		}
		if detailed {
			r.Holders = d.holders()
		}
		return look{r, d.children()}
	})
	for _, child := range seen.children {
		report, childErr := child.Report(ctx, detailed)
		seen.Pools, err = append(seen.Pools, report), errors.Join(err, childErr)
	}
	return seen.Report, err
}

// holders uses no map, because it runs in a turn and there may be a million tags. A queue's note can come more than once.
func (d *Desk) holders() []Holder {
	_, notes := d.ledger.NoteNumber(0)
	all, newest := make([]Holder, 0, notes), make([]int, notes) // one more than an index in all
	counted := make([]bool, d.ledger.BlockIDs())
	for key, id := range d.ledger.Handles() {
		block := d.ledger.Block(id)
		if block.ForPool {
			continue
		}
		number, _ := d.ledger.NoteNumber(key)
		if note := d.noteOf(key); newest[number] == 0 || all[newest[number]-1].Note != note {
			all = append(all, Holder{Note: note})
			newest[number] = len(all)
		}
		holder := &all[newest[number]-1]
		if holder.Buffers++; !counted[id] && !block.Lazy {
			holder.Bytes += int64(block.Size)
		}
		counted[id] = true
	}
	return all
}
