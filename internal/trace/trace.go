// Package trace reads allocation traces, plain or gzipped: the log of RAPIDS RMM, and the lifetimes of minimalloc.
package trace

import (
	"cmp"
	"errors"
	"io"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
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
	Line int
}

// Events yields a trace in order, and stops after an error, which names the line. An RMM log is read as a stream;
// lifetimes are sorted in memory first.
func Events(r io.Reader) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		p := &player{yield: yield, live: map[uint64]Event{}}
		if err := p.read(r); err != nil && !errors.Is(err, io.EOF) {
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

// A player gives slots to the buffers of a trace, whatever that calls them.
type player struct {
	yield   func(Event, error) bool
	stopped bool
	live    map[uint64]Event
	unused  []int
	lastGap int // its line
}

func (p *player) emit(e Event) { p.stopped = p.stopped || !p.yield(e, nil) }

func (p *player) allocate(name uint64, size, line int) {
	e := Event{Action: Allocate, Slot: len(p.live), Size: size, Line: line}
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

func (p *player) read(r io.Reader) error {
	t, err := openTable(r)
	if err != nil {
		return err
	}
	if c := t.columns("Action", "Pointer", "Size"); c != nil {
		for err = t.next(); err == nil; err = t.next() {
			if err = p.logRow(t, c[0], c[1], c[2]); err != nil || p.stopped {
				break
			}
		}
		return err
	}
	if c := t.columns("lower", "upper", "size"); c != nil {
		return p.lifetimes(t, c[0], c[1], c[2])
	}
	return t.errorf("the first row is %.100q; it must name the columns Action, Pointer and Size, or lower, upper and size, "+
		"once each. Save the file as CSV in UTF-8, with commas between cells, and nothing above the header",
		strings.Join(t.header, ","))
}

func (p *player) logRow(t *table, actionColumn, pointerColumn, sizeColumn int) error {
	action := strings.ToLower(t.row[actionColumn])
	switch action {
	case "allocate failure":
		p.emit(Event{Action: Skip, Line: t.line})
		return nil
	case "allocate", "free", "gap":
	default:
		return t.errorf("Action is %.40q; it must be allocate, free, allocate failure or gap", t.row[actionColumn])
	}
	size, err := t.size(sizeColumn)
	if err != nil {
		return err
	}
	if action == "gap" {
		p.lastGap = t.line
		p.emit(Event{Action: Gap, Size: size, Line: t.line})
		return nil
	}
	var pointer uint64
	if text := strings.ToLower(t.row[pointerColumn]); text != "(nil)" {
		if pointer, err = strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 64); err != nil {
			return t.errorf("Pointer is %.40q; it must be hexadecimal or (nil)", t.row[pointerColumn])
		}
	}
	earlier, live := p.live[pointer]
	switch {
	case size == 0 && (action == "allocate" || pointer == 0):
		p.emit(Event{Action: Skip, Line: t.line})
	case action == "free":
		p.free(pointer, t.line)
	case pointer == 0:
		return t.errorf("%d bytes are allocated at a null pointer", size)
	case live && earlier.Line < p.lastGap: // its free was lost
		p.free(pointer, t.line)
		p.allocate(pointer, size, t.line)
	case live:
		return t.errorf("%#x is allocated again, and was not freed since line %d; are the rows in their first order?", pointer, earlier.Line)
	default:
		p.allocate(pointer, size, t.line)
	}
	return nil
}

// A spreadsheet's row of sums would pass for one huge buffer.
var totalLabel = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum)?:?$`)

func (p *player) lifetimes(t *table, lowerColumn, upperColumn, sizeColumn int) error {
	type moment struct{ time, size, line int } // size 0 is a free
	var moments []moment
	idColumn := t.columns("id")
	err := t.next()
	for ; err == nil && !p.stopped; err = t.next() {
		lower, lowerErr := t.number(lowerColumn)
		upper, upperErr := t.number(upperColumn)
		size, sizeErr := t.size(sizeColumn)
		switch err := cmp.Or(lowerErr, upperErr, sizeErr); {
		case err != nil:
			return err
		case idColumn != nil && totalLabel.MatchString(t.row[idColumn[0]]):
			return t.errorf("id is %q, as in a row of totals; remove the row, or give it another id", t.row[idColumn[0]])
		case lower > upper:
			return t.errorf("lower, %d, is above upper, %d", lower, upper)
		case lower == upper || size == 0:
			p.emit(Event{Action: Skip, Line: t.line})
		default:
			moments = append(moments, moment{lower, size, t.line}, moment{upper, 0, t.line})
		}
	}
	if p.stopped {
		return nil
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	// A buffer lives over [lower, upper), so at equal times frees come first.
	slices.SortFunc(moments, func(a, b moment) int {
		return cmp.Or(cmp.Compare(a.time, b.time), min(a.size, 1)-min(b.size, 1), a.line-b.line)
	})
	for i := 0; i < len(moments) && !p.stopped; i++ {
		if m := moments[i]; m.size == 0 {
			p.free(uint64(m.line), m.line)
		} else {
			p.allocate(uint64(m.line), m.size, m.line)
		}
	}
	return nil
}
