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

func (d *Desk) holders() (all []Holder) {
	index, counted := map[ledger.Note]int{}, make([]bool, d.ledger.BlockIDs())
	at := -1
	for key, id := range d.ledger.Handles() {
		block := d.ledger.Block(id)
		if block.ForPool {
			continue
		}
		// Neighbours mostly have the same note, which saves a look-up.
		if note := d.noteOf(key); at < 0 || all[at].Note != note {
			var known bool
			if at, known = index[note]; !known {
				at, index[note], all = len(all), len(all), append(all, Holder{Note: note})
			}
		}
		if all[at].Buffers++; !counted[id] && !block.Lazy {
			all[at].Bytes += int64(block.Size)
		}
		counted[id] = true
	}
	return all
}
