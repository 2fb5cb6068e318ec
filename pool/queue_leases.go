package pool

import (
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/shell"
)

// A queue's buffers go on lease as a pool's do, so Reserve and MarkRead take no turn. Commit and Next do, since the order of packets
// is the actor's. It learns what became of a leased buffer at the next Commit of it, or at its recall. Until then its counts of the
// packets being written and read are behind, and nothing reads them: whatever counts, parks or closes recalls first.

// catchUp enters what was done with a leased buffer without a turn. key is its last handle.
func (q *packets) catchUp(key ledger.Key, live bool) {
	state := q.state(key)
	if live && state.committed == key {
		return
	}
	if state.phase == reading {
		q.reading--
	}
	state.phase, state.size = noPacket, 0
	if live {
		state.phase = writing
		q.writing++
	}
}

func (t *tracker) Recalled(key ledger.Key, live bool) {
	q := (*packets)(t)
	q.catchUp(key, live)
	if state := q.state(key); state.phase == writing {
		q.publish(key, 0)
	} else if live {
		q.publish(key, state.size+1)
	}
}

func (q *packets) commitBesideLeases(c *shell.Custom) (done bool, _ error) {
	if q.readers.Len() > 0 {
		return false, nil
	}
	if !q.actor.Table().SetNote(c.Key, uint32(c.Size+1)) {
		return q.unlessLeased(c, q.commitCall)
	}
	q.catchUp(c.Key, true)
	q.enqueue(c.Key, c.Size)
	return true, nil
}

func (q *packets) nextBesideLeases(c *shell.Custom) (done bool, _ error) {
	if !q.hasNext() {
		return false, nil
	}
	c.Key = q.takeOldest()
	return true, nil
}

func (q *packets) unlessLeased(c *shell.Custom, run func(*shell.Custom) error) (done bool, _ error) {
	if leased, _ := q.actor.Table().Leased(c.Key); leased {
		return false, nil
	}
	return true, run(c)
}

// releaseBesideLeases is for the Release that is deferred, and comes after a Commit.
func (q *packets) releaseBesideLeases(c *shell.Custom) (done bool, _ error) {
	state := q.state(c.Key)
	leased, held := q.actor.Table().Leased(c.Key)
	if !leased {
		return true, q.release(c)
	}
	return (!held || state.committed == c.Key) && state.released != c.Key, nil
}
