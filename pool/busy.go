package pool

import (
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
)

// A busyItem was freed while work on one stream still uses it. It counts as in use, and only a request on that stream gets it.
type busyItem struct {
	number           uint32
	ofStream, ofWork line.Entry[*busyItem]
}

// busyBy files busy items by their stream, or by their last work. It has no empty line.
type busyBy[K comparable] map[K]*line.Line[*busyItem]

func (b busyBy[K]) count(key K) int {
	if items := b[key]; items != nil {
		return items.Len()
	}
	return 0
}

func (b busyBy[K]) add(key K, e *line.Entry[*busyItem], it *busyItem) {
	if b[key] == nil {
		b[key] = new(line.Line[*busyItem])
	}
	b[key].Join(e, it)
}

func (b busyBy[K]) remove(key K, e *line.Entry[*busyItem]) {
	e.Leave()
	if b[key].Len() == 0 {
		delete(b, key)
	}
}

// takeBusy takes the oldest item of a line out of both its lines, and gives its number.
func (f *freeList) takeBusy(from *line.Line[*busyItem]) uint32 {
	it := from.Oldest().Value
	work := f.items.At(it.number).work
	f.busyByStream.remove(work.Stream, &it.ofStream)
	f.busyByWork.remove(work, &it.ofWork)
	return it.number
}

// reuser is a freeList as a lending.Reuser.
type reuser freeList

// Reuser gives nil with checks on, whose poison would race the work.
func (f *freeList) Reuser() lending.Reuser {
	if f.checks != nil {
		return nil
	}
	return (*reuser)(f)
}

func (r *reuser) PutBusy(block *ledger.Block, w *handle.Work) error {
	it := &busyItem{number: block.Memory.Item}
	r.items.At(it.number).work = w
	r.busyByStream.add(w.Stream, &it.ofStream, it)
	r.busyByWork.add(w, &it.ofWork, it)
	return nil
}

func (r *reuser) Inherit(block *ledger.Block) (w *handle.Work) {
	it := r.items.At(block.Memory.Item)
	w, it.work = it.work, nil
	return w
}

func (r *reuser) Ended(w *handle.Work) bool {
	ended := r.busyByWork[w]
	if ended == nil {
		return false
	}
	for ended.Len() > 0 {
		number := (*freeList)(r).takeBusy(ended)
		r.items.At(number).work = nil
		r.idle = append(r.idle, number)
	}
	return true
}
