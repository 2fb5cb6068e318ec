package memory

import (
	"slices"

	"github.com/allot/allot/core"
)

// This file says how much memory the entries of caches keep, and how much of that would come free if the idle ones went.
//
// An entry stays where its block was placed, so it may share a page or chunk with other blocks. Call that a unit. A unit that has an
// ordinary block counts for that block's budget. Otherwise, if it has an entry that is held, it counts for that entry's cache. Otherwise it
// is idle, and counts as free. Only the units that an entry covers in part need a record.

// Entry is the block of a cache's entry.
type Entry struct {
	core.Block
	Tenant uint32 // for whom it was placed
	Cache  uint32 // the slot of its cache
}

type unit struct {
	size                  int64
	others, entries, held int32 // its blocks: those that are no entries, those that are, and those of them that are held
	tenant, cache         uint32
}

// holder gives the cache that the unit counts for, or 0.
func (u unit) holder() uint32 {
	if u.others > 0 || u.held == 0 {
		return 0
	}
	return u.cache
}

// Entries is a Memory's record of the units that have entries.
type Entries struct {
	memory *Memory
	page   uintptr // 0 with chunks
	units  map[uintptr]unit
	chunks []core.Block // the units that are chunks, by address

	idle      int64            // the footprint that only idle entries keep
	onlyTheir map[uint32]int64 // by tenant: the footprint that only entries keep
	held      map[uint32]int64 // by cache
	recounted []uint32         // see Recounted
}

// Entries gives the record, which costs each block a little time from then on.
func (m *Memory) Entries() *Entries {
	if m.entries == nil {
		m.entries = &Entries{memory: m, page: uintptr(m.Granule()), units: map[uintptr]unit{}, onlyTheir: map[uint32]int64{}, held: map[uint32]int64{}}
		m.direct = nil
		if m.placement != nil {
			m.placement.entries = m.entries
		}
	}
	return m.entries
}

// Idle gives the footprint that would come free if every idle entry went.
func (es *Entries) Idle() int64 {
	if es == nil {
		return 0
	}
	return es.idle
}

// LargestIdleChunk gives the size of the largest chunk that only idle entries keep, or 0.
func (es *Entries) LargestIdleChunk() (size int64) {
	for _, chunk := range es.chunks {
		if u := es.units[chunk.Addr]; u.others+u.held == 0 {
			size = max(size, u.size)
		}
	}
	return size
}

// Recounted gives a cache whose footprint has changed, or 0. Any block that comes or goes beside a held entry can do that.
func (es *Entries) Recounted() (cache uint32) {
	if last := len(es.recounted) - 1; last >= 0 {
		cache, es.recounted = es.recounted[last], es.recounted[:last]
	}
	return cache
}

// HasRecounted reports whether Recounted has any.
func (es *Entries) HasRecounted() bool { return len(es.recounted) > 0 }

func (es *Entries) noteRecounted(cache uint32) {
	if cache != 0 && !slices.Contains(es.recounted, cache) {
		es.recounted = append(es.recounted, cache)
	}
}

func add(sums map[uint32]int64, key uint32, change int64) {
	if sums[key] += change; sums[key] == 0 {
		delete(sums, key)
	}
}

// tally adds a unit to the sums, or with a sign of -1 takes it out.
func (es *Entries) tally(u unit, sign int64) {
	if u.others > 0 || u.entries == 0 || u.size == 0 {
		return
	}
	add(es.onlyTheir, u.tenant, sign*u.size)
	if u.held > 0 {
		add(es.held, u.cache, sign*u.size)
	} else {
		es.idle += sign * u.size
	}
}

// split gives the units that a block covers in part, of which some may be zero, and the bytes of those that it covers whole.
func (es *Entries) split(b core.Block) (parts [2]core.Block, whole int64) {
	if es.page == 0 {
		if i, found := es.findChunk(b.Addr); found {
			parts[0] = es.chunks[i]
		}
		return parts, 0
	}
	from, to := (b.Addr+es.page-1)&-es.page, endOf(b)&-es.page
	if from != b.Addr {
		parts[0] = core.Block{Addr: from - es.page, Size: int(es.page)}
	}
	if to != endOf(b) && to >= from {
		parts[1] = core.Block{Addr: to, Size: int(es.page)}
	}
	return parts, int64(max(from, to) - from)
}

// findChunk gives the index of the chunk that has an address, or else where that chunk would go.
func (es *Entries) findChunk(addr uintptr) (int, bool) {
	return slices.BinarySearchFunc(es.chunks, addr, func(chunk core.Block, addr uintptr) int {
		if endOf(chunk) <= addr {
			return -1
		}
		if chunk.Addr > addr {
			return +1
		}
		return 0
	})
}

// change applies a change to each recorded unit that a block covers in part.
func (es *Entries) change(b core.Block, change func(*unit)) (whole int64) {
	parts, whole := es.split(b)
	for _, part := range parts {
		u, known := es.units[part.Addr]
		if !known || part.Size == 0 {
			continue
		}
		es.tally(u, -1)
		before := u.holder()
		change(&u)
		es.tally(u, +1)
		if after := u.holder(); after != before {
			es.noteRecounted(before)
			es.noteRecounted(after)
		}
		es.units[part.Addr] = u
		if u.entries > 0 {
			continue
		}
		delete(es.units, part.Addr)
		if i, found := es.findChunk(part.Addr); found {
			es.chunks = slices.Delete(es.chunks, i, i+1)
		}
	}
	return whole
}

// note follows each ordinary block that comes or goes.
func (es *Entries) note(b core.Block, change int32) {
	if es != nil && len(es.units) > 0 && b.Size > 0 {
		es.change(b, func(u *unit) { u.others += change })
	}
}

// noteChange follows an ordinary block whose range has changed.
func (es *Entries) noteChange(before, after core.Block) {
	es.note(after, +1)
	es.note(before, -1)
}

// within visits the other live blocks in a range around a block.
func (es *Entries) within(b, around core.Block, visit func(core.Block)) {
	for _, up := range [...]bool{false, true} {
		es.memory.placement.controls.Walk(b, up, func(next core.Block, isLive, _ bool) bool {
			isInside := next.Addr < endOf(around) && endOf(next) > around.Addr
			if isInside && isLive {
				visit(next)
			}
			return isInside
		})
	}
}

// chunkOf finds the chunk of a live block.
func (es *Entries) chunkOf(b core.Block) core.Block {
	from, to := b.Addr, endOf(b)
	for _, up := range [...]bool{false, true} {
		es.memory.placement.controls.Walk(b, up, func(next core.Block, _, _ bool) bool {
			from, to = min(from, next.Addr), max(to, endOf(next))
			return true
		})
	}
	return blockBetween(from, to)
}

// Add makes an ordinary block an idle entry. It gives the tenant for which the block is to be freed.
func (es *Entries) Add(e Entry) (tenant uint32) {
	b := es.memory.countedAs(e.Block)
	if es.memory.placement == nil { // of a user's allocator, only sizes are known
		es.memory.addUnplaced(e.Tenant, -b.Size)
		return 0
	}
	if i, found := es.findChunk(b.Addr); es.page == 0 && !found {
		es.chunks = slices.Insert(es.chunks, i, es.chunkOf(b))
	}
	parts, _ := es.split(b)
	for _, part := range parts {
		if _, known := es.units[part.Addr]; !known && part.Size > 0 {
			u := unit{size: int64(part.Size), others: 1, tenant: e.Tenant}
			es.within(b, part, func(core.Block) { u.others++ })
			es.units[part.Addr] = u
		}
	}
	whole := es.change(b, func(u *unit) { u.others, u.entries = u.others-1, u.entries+1 })
	es.tally(unit{size: whole, entries: 1, tenant: e.Tenant}, +1)
	return e.Tenant
}

// Remove undoes Add, just before the block is freed.
func (es *Entries) Remove(e Entry) {
	if es.memory.placement != nil {
		whole := es.change(es.memory.countedAs(e.Block), func(u *unit) { u.others, u.entries = u.others+1, u.entries-1 })
		es.tally(unit{size: whole, entries: 1, tenant: e.Tenant}, -1)
	}
}

// Hold is called with a change of 1 at an idle entry's first hold, and with -1 when its last hold ends.
func (es *Entries) Hold(e Entry, change int32) {
	if es.memory.placement == nil {
		return
	}
	whole := es.change(es.memory.countedAs(e.Block), func(u *unit) {
		if u.held += change; change > 0 {
			u.cache = e.Cache
		}
	})
	es.idle -= int64(change) * whole
	add(es.held, e.Cache, int64(change)*whole)
}

// Cost gives the footprint that a hold on an idle entry would add.
func (es *Entries) Cost(block core.Block) int64 {
	if es.memory.placement == nil {
		return int64(block.Size)
	}
	parts, cost := es.split(es.memory.countedAs(block))
	for _, part := range parts {
		if u := es.units[part.Addr]; u.others+u.held == 0 {
			cost += int64(part.Size)
		}
	}
	return cost
}

// Mates visits the sites of the entries that must go too, for an idle entry's pages or chunk to come free.
func (es *Entries) Mates(block core.Block, visit func(site uintptr)) {
	if es.memory.placement == nil {
		return
	}
	b := es.memory.countedAs(block)
	parts, _ := es.split(b)
	for _, part := range parts {
		if u := es.units[part.Addr]; u.others+u.held == 0 && u.entries > 1 {
			es.within(b, part, func(mate core.Block) { visit(mate.Addr) })
		}
	}
}

// Row gives the sites of the entries that must go with an idle entry in the device's own pages or chunks, to leave a hole of some size where it lies.
func (es *Entries) Row(block core.Block, size int, mayGo func(site uintptr) bool) (sites []uintptr, found bool) {
	if es.memory.placement == nil {
		return nil, false
	}
	b := es.memory.countedAs(block)
	size -= b.Size
	for _, takesEntries := range [...]bool{false, true} { // the holes beside it may do
		missing := size
		for _, up := range [...]bool{true, false} {
			es.memory.placement.controls.Walk(b, up, func(next core.Block, isLive, isHole bool) bool {
				if missing <= 0 {
					return false
				}
				if isUsable := isHole || takesEntries && isLive && mayGo(next.Addr); !isUsable {
					return false
				}
				if missing -= next.Size; isLive {
					sites = append(sites, next.Addr)
				}
				return true
			})
		}
		if missing <= 0 {
			return sites, true
		}
	}
	return nil, false
}
