package inspect

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
)

// The page and the JSON stay small whatever the program holds: they show at most this many rows of each kind, and this many
// characters of a name or tag. The profile leaves nothing out.
const mostHolders, mostPools, mostShares, mostCaches, mostRunes = 15, 50, 200, 50, 200

// A reason has a few names in it, with the numbers behind them.
const mostReasonRunes = 5 * mostRunes

// The JSON names are API: add to them, and never rename one.
type usageView struct {
	Name              string  `json:"name"`
	Kind              string  `json:"kind"`
	Allocated         int64   `json:"allocated"`
	Reserved          int64   `json:"reserved"`
	Limit             int64   `json:"limit"`
	Waiters           int     `json:"waiters"`
	WaitingBytes      int64   `json:"waitingBytes"`
	OldestWaitSeconds float64 `json:"oldestWaitSeconds"`
	WaitedSeconds     float64 `json:"waitedSeconds"`
	Refusals          int64   `json:"refusals"`
}

type shareView struct {
	usageView
	Min int64 `json:"min"`
}

type cacheView struct {
	Name       string `json:"name"`
	Hits       int64  `json:"hits"`
	Misses     int64  `json:"misses"`
	Evictions  int64  `json:"evictions"`
	Bytes      int64  `json:"bytes"`
	Pinned     int64  `json:"pinned"`
	BytesBelow int64  `json:"bytesBelow"`
	Entries    int    `json:"entries"`
	Max        int64  `json:"max"` // 0 for whatever is spare
}

type claimsView struct {
	Open      int   `json:"open"`
	Waiters   int   `json:"waiters"`
	Allocated int64 `json:"allocated"`
	Most      int64 `json:"most"`
}

type holderView struct {
	Tag     string `json:"tag,omitempty"`
	Stack   string `json:"stack,omitempty"`
	Buffers int    `json:"buffers"`
	Bytes   int64  `json:"bytes"`
	Caller  string `json:"-"`
}

type waiterView struct {
	Size       int64   `json:"size"`
	Tag        string  `json:"tag,omitempty"`
	Stack      string  `json:"stack,omitempty"`
	Budget     string  `json:"budget"`
	Priority   int     `json:"priority"`
	Owner      string  `json:"owner,omitempty"`
	Reason     string  `json:"reason"`
	AgeSeconds float64 `json:"ageSeconds"`
	Caller     string  `json:"-"`
}

type deviceView struct {
	usageView
	Place       string             `json:"place"`
	Buffers     int                `json:"buffers"`
	Pools       []usageView        `json:"pools"`
	MorePools   int                `json:"morePools"`
	Shares      []shareView        `json:"shares"`
	MoreShares  int                `json:"moreShares"`
	Claims      claimsView         `json:"claims"`
	Caches      []cacheView        `json:"caches"`
	MoreCaches  int                `json:"moreCaches"`
	Waiting     []waiterView       `json:"waiting"`
	MoreWaiting int                `json:"moreWaiting"`
	Holders     []holdView         `json:"holders"`
	MoreHolders int                `json:"moreHolders"`
	Tags        []holderView       `json:"tags"`
	Stacks      []holderView       `json:"stacks"`
	AddressMap  backend.AddressMap `json:"-"`
}

// clip makes a name or tag fit to show: valid UTF-8, and cut off after mostRunes.
func clip(s string) string { return clipTo(mostRunes, s) }

func clipTo(runes int, s string) string {
	if short := fmt.Sprintf("%.*s", runes, s); short != s {
		return text(short) + "…"
	}
	return text(s)
}

func usageOf(r backend.Report) usageView {
	return usageView{clip(r.Name), r.Kind, r.Allocated, r.Reserved, r.Limit, r.Waiters,
		r.WaitingBytes, r.OldestWait.Seconds(), r.Waited.Seconds(), r.Refusals}
}

func viewOf(r deviceReport) deviceView {
	v := deviceView{usageView: usageOf(r.Report), Place: clip(r.place.String()), AddressMap: r.AddressMap, Pools: []usageView{}}
	waiters := waitersOf(r.Report)
	v.Holders, v.MoreHolders = holdsOf(r.Report, waiters)
	v.Shares, v.Claims = sharesOf(r.Shares), claimsView(r.Claims)
	v.MoreShares = len(r.Shares) - len(v.Shares)
	v.Caches = cachesOf(r.Caches)
	v.MoreCaches = len(r.Caches) - len(v.Caches)
	holders := r.Holders
	slices.SortStableFunc(r.Pools, func(a, b backend.Report) int { return cmp.Compare(b.Reserved, a.Reserved) })
	for _, pool := range r.Pools {
		holders = append(holders, pool.Holders...)
		v.Waiters += pool.Waiters
		v.WaitingBytes += pool.WaitingBytes
		v.OldestWaitSeconds = max(v.OldestWaitSeconds, pool.OldestWait.Seconds())
		if len(v.Pools) < mostPools {
			v.Pools = append(v.Pools, usageOf(pool))
		}
	}
	v.MorePools = len(r.Pools) - len(v.Pools)
	v.Waiting, v.MoreWaiting = waiterViews(waiters), max(v.Waiters-len(waiters), 0)
	holders = slices.DeleteFunc(holders, func(h backend.Holder) bool { return !h.IsLive() })
	for _, h := range holders {
		v.Buffers += h.Buffers
	}
	v.Tags = largest(holders, func(n ledger.Note) string { return n.Tag }, func(tag string) holderView {
		return holderView{Tag: clip(tag)}
	})
	v.Stacks = largest(holders, func(n ledger.Note) callstack.Stack { return n.Stack }, stackView)
	return v
}

// sharesOf returns the views of the shares with the most allocated bytes, largest first.
func sharesOf(shares []backend.Report) []shareView {
	slices.SortStableFunc(shares, func(a, b backend.Report) int { return cmp.Compare(b.Allocated, a.Allocated) })
	views := make([]shareView, min(len(shares), mostShares))
	for i := range views {
		views[i] = shareView{usageOf(shares[i]), shares[i].Min}
	}
	return views
}

// cachesOf returns the views of the caches with the most bytes, largest first.
func cachesOf(caches []backend.CacheReport) []cacheView {
	slices.SortStableFunc(caches, func(a, b backend.CacheReport) int { return cmp.Compare(b.Bytes, a.Bytes) })
	views := make([]cacheView, min(len(caches), mostCaches))
	for i, c := range caches[:len(views)] {
		views[i] = cacheView{clip(c.Name), c.Hits, c.Misses, c.Evictions, c.Bytes, c.Pinned, c.BytesBelow, c.Entries, c.Max}
	}
	return views
}

// waitersOf returns the waiters to show, of a device and its pools.
func waitersOf(r backend.Report) []backend.Waiter {
	waiters := slices.Clone(r.Waiting)
	for _, pool := range r.Pools {
		waiters = append(waiters, pool.Waiting...)
	}
	backend.SortWaiters(waiters)
	return backend.Sample(waiters)
}

func waiterViews(waiters []backend.Waiter) []waiterView {
	views := make([]waiterView, len(waiters))
	for i, w := range waiters {
		stack := stackView(w.Stack)
		views[i] = waiterView{
			Size: w.Size, Tag: clip(w.Tag), Stack: stack.Stack, Caller: stack.Caller, Budget: clip(w.Budget), Priority: w.Priority,
			Owner: clip(w.Owner), Reason: clipTo(mostReasonRunes, w.Reason), AgeSeconds: time.Since(w.Since).Seconds(),
		}
	}
	return views
}

func stackView(stack callstack.Stack) (h holderView) {
	if frames := stack.Frames(); len(frames) > 0 {
		h.Stack, h.Caller = stack.String(), fmt.Sprintf("%s, %s:%d", frames[0].Function, path.Base(frames[0].File), frames[0].Line)
	}
	return h
}

// largest groups the holders by keyOf, a tag or a stack, and returns the mostHolders groups with the most bytes, largest first.
func largest[K comparable](holders []backend.Holder, keyOf func(ledger.Note) K, viewOf func(K) holderView) []holderView {
	type total struct {
		key     K
		buffers int
		bytes   int64
	}
	sums, index := make([]total, 0, len(holders)), make(map[K]int, len(holders))
	for _, h := range holders {
		key := keyOf(h.Note)
		i, known := index[key]
		if !known {
			i, index[key], sums = len(sums), len(sums), append(sums, total{key: key})
		}
		sums[i].buffers += h.Buffers
		sums[i].bytes += h.Bytes
	}
	var top []total
	for _, sum := range sums {
		top = keepLargest(top, sum, mostHolders, func(t total) int64 { return t.bytes })
	}
	views := make([]holderView, len(top))
	for i, t := range top {
		views[i] = viewOf(t.key)
		views[i].Buffers, views[i].Bytes = t.buffers, t.bytes
	}
	return views
}

// keepLargest adds a value to a short list that is sorted largest first. There may be a million values, too many to sort.
func keepLargest[T any](top []T, value T, most int, bytes func(T) int64) []T {
	// The search is for one byte less, which puts a value after the earlier ones of the same size.
	at, _ := slices.BinarySearchFunc(top, bytes(value)-1, func(t T, wanted int64) int { return cmp.Compare(wanted, bytes(t)) })
	if at == most {
		return top
	}
	return slices.Insert(top[:min(len(top), most-1)], at, value)
}
