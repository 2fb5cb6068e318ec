package admission

import "time"

// This file counts what is lent. Bytes are counted block by block. Footprints are the allocator's to tell, since what a block costs
// depends on where it lies.

// Lent is what admission knows of a block.
type Lent struct {
	Size int64
	// These are as in a Request.
	Extent, Worst int64
	Spare         bool // it was asked for by IfSpare
}

// Charge counts a block that is lent. e is the entry that waited for it, or nil.
func (q *Queue) Charge(b *Budget, block Lent, e *Entry) Mark {
	if q.exceptions == 0 && b == q.root && e == nil && !block.Spare {
		return q.ChargeOpen(block.Size)
	}
	mark := Mark{epoch: q.epoch}
	if e != nil {
		e.served, mark.passed = true, e.passed
	}
	q.count(b, block, +1, mark)
	return mark
}

// ChargeOpen is Charge for a plain request that IsOpen has let through.
func (q *Queue) ChargeOpen(size int64) Mark {
	b := q.root
	b.used.Bytes += size
	b.blocks++
	b.peak = max(b.peak, b.used.Bytes)
	return Mark{epoch: q.epoch}
}

// Credit undoes Charge.
func (q *Queue) Credit(b *Budget, block Lent, mark Mark) {
	if b.parent == nil && mark.passed == 0 && len(b.interior.drain.lasting) == 0 && !block.Spare {
		b.used.Bytes -= block.Size
		b.blocks--
		b.freed += block.Size
	} else {
		q.count(b, Lent{-block.Size, -block.Extent, -block.Worst, block.Spare}, -1, mark)
	}
}

// Replace is Credit and Charge for a block that has grown. A claim that has no other block does not end in between.
func (q *Queue) Replace(b *Budget, from Lent, mark Mark, to Lent, e *Entry) Mark {
	q.Recount(b, from, Lent{}, mark)
	mark = q.Charge(b, to, e)
	q.Credit(b, Lent{}, Mark{}) // the old block, which has no bytes left
	return mark
}

// Recount changes what is counted of a block that stays, as when it shrinks.
func (q *Queue) Recount(b *Budget, from, to Lent, mark Mark) {
	q.count(b, Lent{to.Size - from.Size, to.Extent - from.Extent, to.Worst - from.Worst, from.Spare || to.Spare}, 0, mark)
}

// count adds a block to a budget, or takes one away.
func (q *Queue) count(b *Budget, change Lent, blocks int, mark Mark) {
	if b.IsClaim() {
		b.claim.extent += change.Extent
		b.claim.worst += change.Worst
	} else if change.Spare {
		b.interior.spareBytes += change.Size
		q.spareBytes += change.Size
	}
	q.account(b, Amount{Bytes: change.Size}, blocks, mark)
	for outer := b.member(); outer != nil && change.Spare && change.Size < 0; outer = outer.parent {
		outer.interior.jam.since = time.Time{} // a cache is giving way
	}
}

// SetFootprint follows each change in the memory of a share or claim. gap is the largest free range in its own pages or chunks.
func (q *Queue) SetFootprint(b *Budget, footprint, gap int64) {
	change := footprint - b.footprint
	if change != 0 || gap != b.gap {
		b.footprint, b.gap = footprint, gap
		q.account(b, Amount{Footprint: change}, 0, Mark{})
	}
	if b.IsClaim() && change > 0 {
		q.noteGrowth(b)
	}
}

// Observe tells the queue the source's state. The root's own footprint is all that is in use and no tenant's, so the hot calls need
// not count it.
func (q *Queue) Observe(supply Supply) {
	q.retries.observe(supply)
	root := q.root
	ofTenants, ownBytes := root.used.Footprint-root.footprint, root.used.Bytes-root.interior.inShares-q.inRootsClaims
	root.footprint = max(supply.InUse-ofTenants, ownBytes)
	root.used.Footprint, root.gap = ofTenants+root.footprint, root.footprint-ownBytes
}

// Returning changes the bytes that were freed and are still pinned. Take a block's away before its Credit.
func (q *Queue) Returning(b *Budget, change int64) {
	for outer := b; outer != nil; outer = outer.parent {
		outer.returning += change
	}
	if b.IsClaim() {
		q.claimChanged(b)
	}
	q.touch(b)
}

// account changes what a budget and those around it use.
func (q *Queue) account(from *Budget, change Amount, blocks int, mark Mark) {
	inClaim, taken := from.IsClaim(), change
	if inClaim && from.parent == q.root {
		q.inRootsClaims += change.Bytes
	}
	for b := from; b != nil; b = b.parent {
		before := b.reserved()
		b.used = b.used.plus(change)
		b.unusedMins = b.unusedMins.plus(taken.minus(change))
		b.blocks += blocks
		b.peak = max(b.peak, b.used.Bytes)
		b.freed -= min(change.Bytes, 0)
		if inClaim {
			b.claimed += change.Bytes
		}
		if b.interior != nil {
			b.account(from, change, taken.Bytes, mark)
		}
		taken = b.reserved().minus(before)
	}
	q.markStale(from)
	if inClaim {
		q.claimChanged(from)
	}
	q.touch(from)
}

// account is the part of Queue.account for the root and shares. taken is the change in the bytes that are taken there.
func (b *Budget) account(from *Budget, change Amount, taken int64, mark Mark) {
	d := &b.interior.drain
	if b.parent != nil {
		b.parent.interior.inShares += change.Bytes
	}
	if mark.passed>>b.depth&1 != 0 && mark.epoch >= d.epoch {
		d.passing += change.Bytes
	}
	if change.Bytes < 0 {
		d.lasting.credit(-taken, mark.epoch, from.IsClaim(), -change.Bytes)
	}
	if from.IsClaim() {
		b.interior.precedence.account(&from.claim, change)
	}
}
