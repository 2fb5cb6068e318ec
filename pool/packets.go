package pool

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lender"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/messages"
)

// The queue's own calls. Those about a packet carry its key, and in Request.Size what it reserved.
const (
	opNext = lender.FirstOwnOp + iota
	opTryNext
	opBytes
	opSize
	opCommit // the bytes to commit are in Pin.Size
	opRelease
	opMarkRead
)

// A packet is one handle from Reserve to MarkRead, and goes through these phases.
type phase uint8

const (
	writing phase = iota
	ready
	reading
)

var phaseNames = [...]string{writing: "reserved packet", ready: "unread packet", reading: "packet being read"}

type packetState struct {
	phase    phase
	size     int
	next     ledger.Key // in the order of commits
	released ledger.Key // the last in this slot to be given back unread
}

// packets is the lender.Stock of a queue: a shelf, and the packets that are committed.
type packets struct {
	shelf
	states         []packetState // by the slot of the key
	oldest, newest ledger.Key
	ready, reading int
	readers        line.Line[*lender.Waiter]
}

func (q *packets) state(key ledger.Key) *packetState {
	for int(key.Slot()) >= len(q.states) {
		q.states = append(q.states, packetState{})
	}
	return &q.states[key.Slot()]
}

func (q *packets) Describe(key ledger.Key) string { return phaseNames[q.state(key).phase] }

func (q *packets) Handle(c *lender.Call) {
	if c.Op == opNext || c.Op == opTryNext {
		q.next(c)
		return
	}
	state, id := q.state(c.Key), q.desk.Ledger().Find(c.Key)
	isWriter := c.Request.Size != forReading
	switch {
	case c.Op == opRelease && isWriter && (id == 0 && state.released != c.Key || id != 0 && state.phase != writing):
		// It was committed.
	case id == 0:
		c.Err = fmt.Errorf("%w: %v: the packet has gone back to its queue", core.ErrFreed, q.place())
	case c.Op == opSize:
		c.Pin.Size = state.size
	case c.Op == opBytes && !isWriter:
		c.Pin.Region = q.Locate(q.desk.Ledger().Block(id)).Slice(0, state.size)
	case c.Op == opMarkRead && !isWriter:
		q.reading--
		state.phase, state.size = writing, 0
		c.Err = q.desk.FreeCall(c)
	case !isWriter:
		c.Err = fmt.Errorf("%w: %v: a reader cannot Commit or Release a packet, only MarkRead it", core.ErrInvalid, q.place())
	case c.Op == opMarkRead:
		c.Err = fmt.Errorf("%w: %v: a writer cannot MarkRead a packet", core.ErrInvalid, q.place())
	case state.phase != writing:
		c.Err = fmt.Errorf("%w: %v: the packet is already committed", core.ErrInvalid, q.place())
	case c.Op == opBytes:
		c.Pin.Region = q.Locate(q.desk.Ledger().Block(id)).Slice(0, c.Request.Size)
	case c.Op == opRelease:
		state.released = c.Key
		c.Err = q.desk.FreeCall(c)
	default:
		if c.Err = q.checkSize(c.Pin.Size, c.Request.Size, "the packet has reserved"); c.Err == nil {
			q.commit(c.Key, c.Pin.Size)
		}
	}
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
	state := q.state(key)
	state.phase, state.size = ready, size
	if q.ready++; q.ready == 1 {
		q.oldest = key
	} else {
		q.state(q.newest).next = key
	}
	q.newest = key
	if reader := q.readers.Oldest(); reader != nil {
		q.desk.Answer(reader.Value, q.takeOldest(), nil)
	}
}

func (q *packets) takeOldest() ledger.Key {
	key := q.oldest
	state := q.state(key)
	state.phase, q.oldest = reading, state.next
	q.ready--
	q.reading++
	if q.desk.Closing() {
		q.desk.Unsettle()
	}
	return key
}

func (q *packets) next(c *lender.Call) {
	switch {
	case q.ready > 0:
		c.Key = q.takeOldest()
	case q.ended():
		c.Err = q.desk.Refusal()
	case c.Op == opTryNext:
		c.Err = ErrEmpty
	default:
		q.desk.Park(c, &q.readers)
	}
}

// ended reports that no packet will ever be ready again.
func (q *packets) ended() bool { return q.desk.Closing() && q.count-len(q.idle) == q.reading }

func (q *packets) Balance() {
	q.shelf.Balance()
	for q.readers.Len() > 0 && q.ended() {
		q.desk.Answer(q.readers.Oldest().Value, 0, q.desk.Refusal())
	}
}

func (q *packets) queueStats() QueueStats {
	stats := q.stats()
	return QueueStats{
		Writing: stats.InUse - q.ready - q.reading, Ready: q.ready, Reading: q.reading,
		Idle: stats.Idle, Waiters: stats.Waiters + q.readers.Len(),
	}
}

func (q *packets) Figures() *messages.Stats {
	stats := q.queueStats()
	return &messages.Stats{Figures: &messages.Stats_Queue{Queue: &messages.QueueStats{
		Writing: int64(stats.Writing), Ready: int64(stats.Ready), Reading: int64(stats.Reading),
		Idle: int64(stats.Idle), Waiters: int64(stats.Waiters),
	}}}
}
