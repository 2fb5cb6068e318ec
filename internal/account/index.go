package account

// This file bounds the indexes of caches, which are on the Go heap wherever the values are, and so are part of the base.
//
// An index is slow to give way to a heap that grows. An evicted entry only leaves its place in the tables to the next one. An empty cache
// gives its own tables back, but those of the ledger and the allocator stay even then. So the indexes are kept small enough to fit
// beside a heap of 70% of the total, and are emptied as a last resort.

const (
	// The indexes of all devices together have at most this part of the total.
	indexPart = 8
	// An index that has more than this part of the total is emptied when the process has nothing to spare.
	emptiedIndexPart = 32
)

// indexMost returns the most that a member's index may take. Each index may have an equal part, and what the others do not use.
func (a *Account) indexMost(m *Member, all sums) int64 {
	hasNothingSpare := a.spare(m, all) < -a.step() // full caches keep the machine's headroom near 0, on either side
	if hasNothingSpare && m.use.Index > a.machine.Total/emptiedIndexPart {
		return 0
	}
	forAll, others := a.machine.Total/indexPart, all.without(m)
	return max(forAll-others.index, forAll/int64(others.indexes+1))
}
