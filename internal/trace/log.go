package trace

import (
	"strconv"
	"strings"
)

// This file reads the log of RAPIDS RMM, in which each row is one allocation or free, and a pointer names the buffer.
//
// A log may lack rows. The free of an unknown pointer is skipped, since its buffer may be older than the log. A second allocation
// at a live pointer is an error, unless a gap row lies between the two: then the free was lost in that gap, and is supplied. So
// "allocate 0xa0, gap, allocate 0xa0" plays as Allocate, Gap, Free, Allocate.

type logColumns struct{ action, pointer, size int }

func logColumnsOf(t *table) logColumns {
	return logColumns{t.column("Action"), t.column("Pointer"), t.column("Size")}
}

func (c logColumns) areThere() bool { return min(c.action, c.pointer, c.size) >= 0 }

func (p *player) logRow(t *table, columns logColumns) error {
	action := strings.ToLower(t.row[columns.action])
	switch action {
	case "allocate failure":
		p.emit(Event{Action: Skip, Line: t.line})
		return nil
	case "deallocate": // as RMM's guide has it
		action = "free"
	case "allocate", "free", "gap":
	default:
		return t.errorf("Action is %.40q; it must be allocate, free, deallocate, allocate failure or gap", t.row[columns.action])
	}
	size, err := t.size(columns.size)
	if err != nil {
		return err
	}
	if action == "gap" {
		p.lastGap = t.line
		p.emit(Event{Action: Gap, Size: size, Line: t.line})
		return nil
	}
	var pointer uint64
	if text := strings.ToLower(t.row[columns.pointer]); text != "(nil)" {
		if pointer, err = strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 64); err != nil {
			return t.errorf("Pointer is %.40q; it must be hexadecimal or (nil)", t.row[columns.pointer])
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
		p.allocate(pointer, size, 0, t.line)
	case live:
		return t.errorf("%#x is allocated again, and was not freed since line %d; are the rows in their first order?", pointer, earlier.Line)
	default:
		p.allocate(pointer, size, 0, t.line)
	}
	return nil
}
