package pool

import (
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/shell"
)

// This file serves a queue's calls while its buffers are on lease.
//
// The problem: on lease, Reserve and MarkRead take no turn, so the actor does not see them. Commit and Next still take one,
// because the actor keeps the order of packets.
//
// The rule: the actor catches up on a leased buffer at its next Commit, or at its recall. Until then the counts of packets
// being written and read are out of date. That is safe because whatever counts, parks or closes recalls all leases first.
//
// For example, a reader marks a packet read, and a writer reserves the same buffer. The actor still has it as being read.
// The writer's Commit comes with a newer key, from which the actor infers both steps.

// catchUp updates the counts for what callers did with a leased buffer without a turn. key is the buffer's newest handle,
// and live says whether somebody holds it.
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
		q.publish(key, writingNote)
	} else if live {
		q.publish(key, committedNote(state.size))
	}
}

func (q *packets) commitBesideLeases(c *shell.Custom) (done bool, _ error) {
	if q.readers.Len() > 0 {
		return false, nil
	}
	if !q.table.SetNote(c.Key, uint32(committedNote(c.Size))) {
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

// unlessLeased runs an ordinary handler beside the leases, if the packet is not itself on lease.
func (q *packets) unlessLeased(c *shell.Custom, run func(*shell.Custom) error) (done bool, _ error) {
	if leased, _ := q.table.Leased(c.Key); leased {
		return false, nil
	}
	return true, run(c)
}

// releaseBesideLeases spares a recall for the usual deferred Release, which comes after a Commit and has nothing to do.
func (q *packets) releaseBesideLeases(c *shell.Custom) (done bool, _ error) {
	state := q.state(c.Key)
	leased, held := q.table.Leased(c.Key)
	if !leased {
		return true, q.release(c)
	}
	return (!held || state.committed == c.Key) && state.released != c.Key, nil
}
