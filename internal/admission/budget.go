package admission

// Budget is a limit, the bytes that are lent under it, and the requests that wait for more.
type Budget struct {
	limit int64
	used  int64
	freed int64 // all that was ever credited
	order order
	drain drain
}

// Mark is what Charge notes in a block, for Credit.
type Mark struct {
	epoch  uint32
	passed bool
}

func (b *Budget) room() int64 { return b.limit - b.used }

// Used gives the bytes that are charged.
func (q *Queue) Used() int64 { return q.root.used }

// Charge counts a block that is lent. e is the entry that waited for it, or nil.
func (q *Queue) Charge(size int64, e *Entry) Mark {
	b, mark := &q.root, Mark{epoch: q.epoch, passed: e != nil && e.passed}
	b.used += size
	if e != nil {
		e.served = true
	}
	if mark.passed {
		b.drain.passing += size
	}
	return mark
}

// Credit undoes Charge.
func (q *Queue) Credit(size int64, mark Mark) {
	b := &q.root
	b.used -= size
	b.freed += size
	wasLasting := b.drain.lasting.credit(size, mark.epoch)
	if mark.passed && !wasLasting {
		b.drain.passing -= size
	}
}
