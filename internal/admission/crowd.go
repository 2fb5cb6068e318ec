package admission

import (
	"time"

	"github.com/allot/allot/internal/line"
)

// Safety alone lets every job begin, until their first bytes have taken all that the first to finish can spare. From then on they
// run one at a time, while the others sit on most of the memory. So once claims that hold memory have to wait, fewer begin, as a
// database admits fewer transactions when they block each other. A claim that could have all of its most begins anyway.
//
// precedence.go does not do this: it holds claims back only while a holder waits, after which they would all begin at once.
const (
	leastCrowd = 6
	// While no holder waits, the bound rises by an eighth this often.
	crowdGrowsEvery = 100 * time.Millisecond
)

// A crowd is the claims directly in one budget that hold memory.
type crowd struct {
	holders int
	blocked line.Line[*Budget] // the holders that wait
	most    int                // 0 while there is no bound
	growsAt time.Time          // zero while a holder waits
}

func (c *crowd) isFull() bool { return c.most > 0 && c.holders >= c.most }

// loosen runs before the waiters are looked at.
func (c *crowd) loosen(now time.Time) {
	if !c.growsAt.IsZero() && !now.Before(c.growsAt) {
		c.most, c.growsAt = c.most+c.most/8+1, time.Time{}
	}
}

// tighten runs once no waiter can be served.
func (c *crowd) tighten(now time.Time) {
	switch {
	case c.blocked.Len() > 0:
		c.most, c.growsAt = max(c.holders-c.blocked.Len(), leastCrowd), time.Time{}
	case !c.isFull():
		c.growsAt = time.Time{}
	case c.growsAt.IsZero():
		c.growsAt = now.Add(crowdGrowsEvery)
	}
}
