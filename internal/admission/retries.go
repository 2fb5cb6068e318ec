package admission

import (
	"time"

	"github.com/allot/allot/internal/line"
)

// A request can fit by its bytes and still be refused by the source, for lack of whole pages or of an aligned address. Only
// an attempt tells when that has changed. So that a Free costs the same however many such requests wait, each change of
// supply retries a few of them, and a timer goes on with the rest.
const (
	retriesAtOnce = 4
	retryPause    = time.Millisecond
	// How often a request that the driver refused is tried again.
	driverRetryInterval = 20 * time.Millisecond
)

// A setback is the refusal of a bucket by the source, until that is tried again.
type setback struct {
	inLine   line.Entry[*bucket]
	obstacle Obstacle
	version  uint64    // of the supply
	retryAt  time.Time // for AwaitsTime
	hopeless bool      // no drain could help it
}

func (r *setback) stands() bool { return r.obstacle != None }

func (r *setback) forget() {
	r.inLine.Leave()
	*r = setback{}
}

func (b *bucket) retry() {
	b.setback.forget()
	b.refresh()
}

// retries has the buckets that the source has refused, in the order of the refusals.
type retries struct {
	supply  Supply
	version uint64 // counts the changes of supply

	byDriver, others line.Line[*bucket]
	lastVersion      uint64 // at the last round of retries
	pauseEnds        time.Time
}

func (r *retries) observe(supply Supply) {
	if supply != r.supply {
		r.supply = supply
		r.version++
	}
}

func (r *retries) any() bool { return r.byDriver.Len()+r.others.Len() > 0 }

func (r *retries) add(b *bucket, obstacle Obstacle, now time.Time) {
	b.setback.obstacle, b.setback.version = obstacle, r.version
	if obstacle.isRetriedByTime() {
		b.setback.retryAt = now.Add(driverRetryInterval)
		r.byDriver.Join(&b.setback.inLine, b)
	} else {
		r.others.Join(&b.setback.inLine, b)
	}
}

func (r *retries) isDue(b *bucket, now time.Time) bool {
	return b.setback.version != r.version || b.setback.obstacle.isRetriedByTime() && !now.Before(b.setback.retryAt)
}

// retrySome makes a few buckets untried again: the first in order, since they are owed what came free, and those refused
// longest ago, so that each has its turn.
func (r *retries) retrySome(root *Budget, now time.Time) {
	if !r.any() || r.lastVersion == r.version && now.Before(r.pauseEnds) {
		return
	}
	r.lastVersion, r.pauseEnds = r.version, now.Add(retryPause)
	for range retriesAtOnce {
		if b := root.firstInside(func(s *summary) bool { return s.refused }); b != nil && r.isDue(b, now) {
			b.retry()
		}
		for _, l := range [...]*line.Line[*bucket]{&r.byDriver, &r.others} {
			if oldest := l.Oldest(); oldest != nil && r.isDue(oldest.Value, now) {
				oldest.Value.retry()
			}
		}
	}
}

func (r *retries) deadline() (at time.Time) {
	for _, l := range [...]*line.Line[*bucket]{&r.byDriver, &r.others} {
		oldest := l.Oldest()
		if oldest == nil {
			continue
		}
		setback := &oldest.Value.setback
		if setback.version != r.version || setback.obstacle.isRetriedByTime() && setback.retryAt.Before(r.pauseEnds) {
			return r.pauseEnds
		}
		at = Earliest(at, setback.retryAt)
	}
	return at
}
