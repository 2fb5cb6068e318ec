package inspect

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lender"
)

// These bound the page and the JSON, whatever the program holds. The profile has everything.
const mostHolders, mostPools, mostRunes = 15, 50, 200

// The JSON names are API: add to them, and never rename one.
type usageView struct {
	Name          string  `json:"name"`
	Kind          string  `json:"kind"`
	Allocated     int64   `json:"allocated"`
	Reserved      int64   `json:"reserved"`
	Limit         int64   `json:"limit"`
	Waiters       int     `json:"waiters"`
	WaitedSeconds float64 `json:"waitedSeconds"`
	Refusals      int64   `json:"refusals"`
}

type holderView struct {
	Tag     string `json:"tag,omitempty"`
	Stack   string `json:"stack,omitempty"`
	Buffers int    `json:"buffers"`
	Bytes   int64  `json:"bytes"`
	Caller  string `json:"-"`
	stack   ledger.Stack
}

type deviceView struct {
	usageView
	Place     string         `json:"place"`
	Buffers   int            `json:"buffers"`
	Pools     []usageView    `json:"pools"`
	MorePools int            `json:"morePools"`
	Tags      []holderView   `json:"tags"`
	Stacks    []holderView   `json:"stacks"`
	Picture   lender.Picture `json:"-"`
}

func clip(s string) string {
	if short := fmt.Sprintf("%.*s", mostRunes, s); short != s {
		return text(short) + "…"
	}
	return text(s)
}

func usageOf(r lender.Report) usageView {
	return usageView{clip(r.Name), string(r.Kind), r.Allocated, r.Reserved, r.Limit, r.Waiters, r.Waited.Seconds(), r.Refusals}
}

func viewOf(r deviceReport) deviceView {
	v := deviceView{usageView: usageOf(r.Report), Place: clip(r.place.String()), Picture: r.Picture, Pools: []usageView{}}
	holders := r.Holders
	slices.SortStableFunc(r.Pools, func(a, b lender.Report) int { return cmp.Compare(b.Reserved, a.Reserved) })
	for _, pool := range r.Pools {
		if holders = append(holders, pool.Holders...); len(v.Pools) < mostPools {
			v.Pools = append(v.Pools, usageOf(pool))
		}
	}
	v.MorePools = len(r.Pools) - len(v.Pools)
	for _, h := range holders {
		v.Buffers += h.Buffers
	}
	v.Tags = largest(holders, func(n ledger.Note) ledger.Note { return ledger.Note{Tag: n.Tag} })
	v.Stacks = largest(holders, func(n ledger.Note) ledger.Note { return ledger.Note{Stack: n.Stack} })
	return v
}

// largest sums the holders that have the same key, and gives those with the most bytes.
func largest(holders []lender.Holder, key func(ledger.Note) ledger.Note) []holderView {
	sums, index := make([]holderView, 0, len(holders)), make(map[ledger.Note]int)
	for _, h := range holders {
		note := key(h.Note)
		i, known := index[note]
		if !known {
			i, index[note], sums = len(sums), len(sums), append(sums, holderView{Tag: note.Tag, stack: note.Stack})
		}
		sums[i].Buffers += h.Buffers
		sums[i].Bytes += h.Bytes
	}
	// A million tags need not be sorted to find a few.
	top := []holderView{}
	for _, sum := range sums {
		at, _ := slices.BinarySearchFunc(top, sum.Bytes-1, func(h holderView, bytes int64) int { return cmp.Compare(bytes, h.Bytes) })
		if at < mostHolders {
			top = slices.Insert(top[:min(len(top), mostHolders-1)], at, sum)
		}
	}
	for i := range top {
		h := &top[i]
		if h.Tag, h.Stack = clip(h.Tag), h.stack.String(); h.Stack != "" {
			caller := h.stack.Frames()[0]
			h.Caller = fmt.Sprintf("%s, %s:%d", caller.Function, path.Base(caller.File), caller.Line)
		}
	}
	return top
}
