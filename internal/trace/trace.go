// Package trace reads allocation traces, plain or gzipped: the log of RAPIDS RMM, the lifetimes of minimalloc, and
// PyTorch's memory snapshots.
package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
)

// Action is what an Event does.
type Action uint8

// The actions.
const (
	Allocate Action = iota
	Free
	// Skip is a row with nothing to replay: a failure, an empty buffer, or the free of one older than the trace.
	Skip
	// Gap stands for Size events that the log lost.
	Gap
)

// Event is one step of a trace.
type Event struct {
	Action Action
	// Slot names the buffer while it lives. Slots count up from 0, and are used again after a Free.
	Slot int
	Size int
	// Alignment is that of an Allocate, or 0.
	Alignment int
	// Line is the line of a CSV file. In a snapshot it is the number of the event, from 1, or 0 for a buffer older than the trace.
	Line int
}

// Events yields a trace in order, and stops after an error, which names the line. An RMM log is read as a stream;
// the other formats are read whole.
func Events(r io.Reader) iter.Seq2[Event, error] { return EventsOf(r, &Cards{Chosen: -1}) }

// EventsOf is Events for one card of a snapshot. It fills in cards before the first event.
func EventsOf(r io.Reader, cards *Cards) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		p := &player{yield: yield, live: map[uint64]Event{}}
		if err := p.read(r, cards); err != nil && !p.stopped {
			yield(Event{}, err)
		}
	}
}

// Load gives the allocations and frees of a whole trace, then frees of what it leaves live, so that it can be repeated.
// It also gives the peak of live bytes.
func Load(r io.Reader) (events []Event, peak int64, err error) {
	live, bytes := map[int]Event{}, int64(0)
	for e, err := range Events(r) {
		switch {
		case err != nil:
			return nil, 0, err
		case e.Action == Allocate:
			live[e.Slot], bytes = e, bytes+int64(e.Size)
		case e.Action == Free:
			delete(live, e.Slot)
			bytes -= int64(e.Size)
		default:
			continue
		}
		events, peak = append(events, e), max(peak, bytes)
	}
	for _, slot := range slices.Sorted(maps.Keys(live)) {
		events = append(events, Event{Action: Free, Slot: slot, Size: live[slot].Size})
	}
	return events, peak, nil
}

// A player turns what a reader of one format finds into events. Each format has its own name for a buffer, such as a pointer or a
// line. The player replaces that name by a small slot number, so that a replay can keep its buffers in a slice. For example,
// allocate 0xa0, allocate 0xb0, free 0xa0, allocate 0xc0 get the slots 0, 1, 0 and 0.
type player struct {
	yield   func(Event, error) bool
	stopped bool             // the consumer has left its loop
	live    map[uint64]Event // the Allocate of each live buffer, by the trace's name for it
	unused  []int            // slots that were freed
	lastGap int              // the line of the last Gap
}

func (p *player) emit(e Event) { p.stopped = p.stopped || !p.yield(e, nil) }

func (p *player) allocate(name uint64, size, alignment, line int) {
	e := Event{Action: Allocate, Slot: len(p.live), Size: size, Alignment: alignment, Line: line}
	if last := len(p.unused) - 1; last >= 0 {
		e.Slot, p.unused = p.unused[last], p.unused[:last]
	}
	p.live[name] = e
	p.emit(e)
}

func (p *player) free(name uint64, line int) {
	e, live := p.live[name]
	if !live {
		p.emit(Event{Action: Skip, Line: line})
		return
	}
	delete(p.live, name)
	p.unused = append(p.unused, e.Slot)
	p.emit(Event{Action: Free, Slot: e.Slot, Size: e.Size, Line: line})
}

func (p *player) read(r io.Reader, cards *Cards) error {
	buffered := bufio.NewReader(r)
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return err
		}
		buffered = bufio.NewReader(unzipped)
	}
	if magic, _ := buffered.Peek(1); bytes.Equal(magic, []byte{pickleMagic}) {
		return p.snapshot(buffered, cards)
	}
	if cards.Chosen >= 0 {
		return errors.New("only a PyTorch snapshot has cards to choose from")
	}
	t, err := openTable(buffered, func(t *table) bool { return logColumnsOf(t).areThere() || lifetimeColumnsOf(t).areThere() })
	if err != nil {
		return err
	}
	if columns := logColumnsOf(t); columns.areThere() {
		return p.eachRow(t, func() error { return p.logRow(t, columns) })
	}
	return p.lifetimes(t, lifetimeColumnsOf(t))
}

// eachRow calls play for each row of t, until the table ends, an error comes, or the consumer stops.
func (p *player) eachRow(t *table, play func() error) (err error) {
	for err == nil && !p.stopped {
		err = t.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = play()
		}
	}
	return err
}
