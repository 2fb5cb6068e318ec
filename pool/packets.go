package pool

import (
	"cmp"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/slots"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// A packet is one handle from Reserve to MarkRead. Reserve makes it writing, Commit ready, Next reading, and MarkRead frees
// it. Release frees a packet that is writing. A packet whose reader ends goes back from reading to ready, as the oldest.
type phase uint8

const (
	noPacket phase = iota // the handle is a second one to a packet's buffer, or is not live
	writing
	ready
	reading
)

var phaseNames = [...]string{noPacket: "buffer of a packet", writing: "reserved packet", ready: "unread packet", reading: "packet being read"}

type packetState struct {
	phase     phase
	size      int
	unwritten bool       // it is ready, but a Write that came before its Commit has yet to end
	owned     bool       // it is being read, and goes back if its reader ends
	next      ledger.Key // in the order of commits
	committed ledger.Key // the last in this slot to be committed
	released  ledger.Key // the last in this slot to be given back unread
}

// packets is the inside of a Queue: a free list, the packets that are committed, and the readers that wait for one.
type packets struct {
	freeList
	actor  *shell.Actor
	table  *lease.Table
	host   devices.HostMemory
	isHost bool
	server *wire.Server
	calls  queueCalls

	states                  slots.List[packetState] // by the slot of the key
	oldest, newest          ledger.Key
	writing, ready, reading int
	owned                   int // of those being read
	readers                 line.Line[*lending.Waiter]
}

// configure allows leases only if a lease's note can hold the size of any packet.
func (q *packets) configure(c *shell.Config) { c.Leases = c.Leases && q.cfg.Size < lease.MostNote }

func (q *packets) bind(a *shell.Actor, server *wire.Server) {
	q.actor, q.table, q.server, q.calls = a, a.Root().Table(), server, newQueueCalls(q)
	q.host, q.isHost = a.Root().Config().Memory, a.Root().Config().Host
	q.inside.Books.Tracker = (*tracker)(q)
}

func (q *packets) state(key ledger.Key) *packetState { return q.states.Reach(key.Slot()) }

// Label gives the phase of a packet that has no tag.
func (q *packets) Label(key ledger.Key, tag string) string {
	return cmp.Or(tag, phaseNames[q.state(key).phase])
}

func (q *packets) checkSize(size, most int, what string) error {
	switch {
	case size < 0:
		return fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, q.place(), size)
	case size > most:
		return fmt.Errorf("%w: %v: %d bytes, and %s %d", core.ErrTooLarge, q.place(), size, what, most)
	}
	return nil
}

func (q *packets) commit(key ledger.Key, size int) {
	q.publish(key, committedNote(size))
	q.enqueue(key, size)
	q.serveReaders()
}

func (q *packets) enqueue(key ledger.Key, size int) {
	state := q.state(key)
	state.phase, state.size, state.committed = ready, size, key
	q.writing--
	q.ready++
	if q.ready == 1 {
		q.oldest = key
	} else {
		q.state(q.newest).next = key
	}
	q.newest = key
}

// In the lease table, a packet has writingNote until its Commit, and then a note that tells its size.
const writingNote = 0

func committedNote(size int) int { return size + 1 }

// committedSize gives 0 for writingNote.
func committedSize(note uint32) int { return max(int(note)-1, 0) }

// publish enters a packet in the lease table, so that Packet.Bytes needs no turn. Packets on a mapped connection are not
// published, because only a turn notices that the mapping was lost.
func (q *packets) publish(key ledger.Key, note int) {
	if note <= lease.MostNote && q.inside.Books.Place.Node == "" {
		q.table.Publish(key, q.regionOf(key).Addr, uint32(note))
	} else {
		q.table.Unpublish(key)
	}
}

// regionOf gives all of the buffer of a live packet.
func (q *packets) regionOf(key ledger.Key) *transfer.Region {
	books := &q.inside.Books.Ledger
	return &q.items.At(books.BlockOf(key).Memory.Item).region
}

func (q *packets) hasNext() bool { return q.ready > 0 && !q.state(q.oldest).unwritten }

// serveReaders gives the oldest packets to the readers that have waited longest.
func (q *packets) serveReaders() {
	for q.readers.Len() > 0 && q.hasNext() {
		reader, key := q.readers.Oldest().Value, q.takeOldest()
		reader.Request.Size = q.state(key).size
		if reader.Request.Owner != nil {
			q.state(key).owned = true
			q.owned++
		}
		q.inside.Waiters.Hand(reader, key)
	}
}

// rekey makes a packet's handle stale, and gives it another that has no owner.
func (q *packets) rekey(key ledger.Key) ledger.Key {
	old := *q.state(key)
	q.state(key).phase, q.state(key).size = noPacket, 0
	q.inside.Books.Disown(key)
	key = q.inside.Books.Rekey(key)
	q.state(key).phase, q.state(key).size = old.phase, old.size
	return key
}

func (q *packets) disown(key ledger.Key) {
	if state := q.state(key); state.owned {
		state.owned = false
		q.owned--
	}
}

// putBack makes a packet that was being read the oldest again. Readers are served at the end of the turn, when all of a dead
// reader's packets are back in their order.
func (q *packets) putBack(key ledger.Key) {
	q.disown(key)
	key = q.rekey(key)
	state := q.state(key)
	state.phase, state.next = ready, q.oldest
	q.oldest = key
	q.reading--
	q.ready++
	if q.ready == 1 {
		q.newest = key
	}
}

// tracker is a queue as a lending.Tracker.
type tracker packets

func (t *tracker) Lent(key ledger.Key) {
	q := (*packets)(t)
	q.state(key).phase = writing
	q.publish(key, writingNote)
	q.writing++
}

func (t *tracker) Ending(key ledger.Key) (kept bool, _ error) {
	q := (*packets)(t)
	switch state := q.state(key); state.phase {
	case writing:
		state.phase, state.released = noPacket, key
		q.writing--
	case ready:
		return false, fmt.Errorf("%w: %v: the packet is committed, and belongs to the queue", core.ErrInvalid, q.place())
	case reading:
		q.putBack(key)
		return true, nil
	}
	return false, nil
}

func (t *tracker) MayGive(key ledger.Key) error {
	if q := (*packets)(t); q.state(key).phase != noPacket {
		return fmt.Errorf("%w: %v: a packet cannot be given away; Retain its buffer instead", core.ErrInvalid, q.place())
	}
	return nil
}

func (q *packets) takeOldest() ledger.Key {
	key := q.oldest
	state := q.state(key)
	state.phase, q.oldest = reading, state.next
	q.ready--
	q.reading++
	return key
}

// ended reports that no packet will ever be ready again: the queue is closing, or its device has failed.
func (q *packets) ended() bool {
	return q.inside.Books.Root.Refusal != nil && q.writing+q.ready+q.owned == 0
}

func (q *packets) IsBalanced() bool {
	return q.freeList.IsBalanced() && (q.readers.Len() == 0 || !q.hasNext())
}

func (q *packets) Balance(demand admission.Demand, refusal error, now time.Time) time.Time {
	q.serveReaders()
	for q.readers.Len() > 0 && q.ended() {
		q.inside.Waiters.AnswerIn(q.readers.Oldest().Value, 0, refusal)
	}
	return q.freeList.Balance(demand, refusal, now)
}

func (q *packets) stats() QueueStats {
	return QueueStats{
		Writing: q.writing, Ready: q.ready, Reading: q.reading,
		Idle: len(q.idle), Waiters: q.inside.Books.Queue.Demand().Waiters + q.readers.Len(),
	}
}

func (q *packets) Stats(*shell.Budget) *messages.Stats {
	stats := q.stats()
	return &messages.Stats{Figures: &messages.Stats_Queue{Queue: &messages.QueueStats{
		Writing: int64(stats.Writing), Ready: int64(stats.Ready), Reading: int64(stats.Reading),
		Idle: int64(stats.Idle), Waiters: int64(stats.Waiters),
	}}}
}
