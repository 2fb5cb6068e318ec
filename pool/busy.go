package pool

import (
	"slices"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
)

// busyItems has the items that were freed while work on one stream still uses them. They count as in use, and only a request on
// that stream gets one.
type busyItems map[request.Stream][]uint32

func (b busyItems) set(stream request.Stream, numbers []uint32) {
	b[stream] = numbers
	if len(numbers) == 0 {
		delete(b, stream)
	}
}

func (b busyItems) take(stream request.Stream) uint32 {
	numbers := b[stream]
	b.set(stream, numbers[:len(numbers)-1])
	return numbers[len(numbers)-1]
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
	if r.busy == nil {
		r.busy = busyItems{}
	}
	r.items.At(block.Memory.Item).work = w
	r.busy[w.Stream] = append(r.busy[w.Stream], block.Memory.Item)
	return nil
}

func (r *reuser) Inherit(block *ledger.Block) (w *handle.Work) {
	it := r.items.At(block.Memory.Item)
	w, it.work = it.work, nil
	return w
}

func (r *reuser) Ended(w *handle.Work) bool {
	before := len(r.busy[w.Stream])
	if before == 0 {
		return false
	}
	r.busy.set(w.Stream, slices.DeleteFunc(r.busy[w.Stream], func(number uint32) bool {
		it := r.items.At(number)
		if it.work != w {
			return false
		}
		it.work, r.idle = nil, append(r.idle, number)
		return true
	}))
	return len(r.busy[w.Stream]) < before
}
