package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/backend"
)

// A small share can be full while its holders are far from the device's largest. So the page also shows this many holders of each
// budget or pool that keeps a request waiting.
const mostHoldersInTheWay = 3

// holdView is the buffers that have the same tag, stack, budget, owner, pin and kind of count.
type holdView struct {
	holderView
	Budget     string   `json:"budget"`
	Most       int64    `json:"most,omitempty"` // of a claim
	Owner      string   `json:"owner,omitempty"`
	AgeSeconds *float64 `json:"ageSeconds,omitempty"` // of the oldest; nil without stacks
	PinnedBy   string   `json:"pinnedBy,omitempty"`
	Freed      bool     `json:"freed,omitempty"`
	Count      string   `json:"count,omitempty"` // CountOnly or CountNative
}

// A row is a holder, and the name of the budget or pool that it has its buffers from.
type row struct {
	*backend.Holder
	from string
}

func (r row) bytes() int64 { return r.Bytes }

// weight is how much a holder can be in the way. A claim that holds little may keep much free for its end.
func (r row) weight() int64 { return max(r.Bytes, r.Most) }

// holdsOf returns the holders to show, largest first, and the number that it leaves out. A pool is a holder of its device, and has
// holders of its own.
func holdsOf(r backend.Report, waiters []backend.Waiter) (views []holdView, more int) {
	var rows []row
	inTheWay := map[string][]row{}
	for _, w := range waiters {
		inTheWay[w.In] = nil
	}
	consider := func(candidate row, within []string) {
		more++
		rows = keepLargest(rows, candidate, mostHolders, row.bytes)
		for _, name := range within {
			if top, wanted := inTheWay[name]; wanted {
				inTheWay[name] = keepLargest(top, candidate, mostHoldersInTheWay, row.weight)
			}
		}
	}
	for i := range r.Holders {
		h := &r.Holders[i]
		within := h.Within
		if r.Kind == "device" && h.Budget != "" { // the device's own holders are among the largest already
			within = append(slices.Clip(within), r.Name)
		}
		consider(row{h, cmp.Or(h.Budget, r.Name)}, within)
	}
	for _, pool := range r.Pools {
		for i := range pool.Holders {
			consider(row{&pool.Holders[i], pool.Name}, []string{pool.Name})
		}
	}

	for _, w := range waiters {
		for _, blocker := range inTheWay[w.In] {
			if !slices.Contains(rows, blocker) {
				rows = append(rows, blocker)
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(b.Bytes, a.Bytes) })
	views = make([]holdView, len(rows))
	for i, shown := range rows {
		views[i] = shown.view()
	}
	return views, more - len(views)
}

func (r row) view() holdView {
	v := holdView{holderView: stackView(r.Stack), Budget: clip(r.from), Most: r.Most, Owner: clip(r.Owner), PinnedBy: clip(r.PinnedBy), Freed: r.Freed}
	v.Tag, v.Buffers, v.Bytes = clip(r.Tag), r.Buffers, r.Bytes
	v.Count = r.CountName()
	if !r.Since.IsZero() {
		v.AgeSeconds = new(time.Since(r.Since).Seconds())
	}
	return v
}
