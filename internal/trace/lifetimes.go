package trace

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file reads minimalloc's tables of lifetimes.
//
// The problem: a row is a buffer, with the times at which it is live, and the rows are in any order. A replay needs events in order.
//
// The rule: each span of a buffer's life gives two moments, an allocation and a free, and all moments are sorted by time. At equal
// times frees come first, because a span does not include its upper end.
//
// For example, a row with lower 0, upper 10 and the gap 4-6 is allocated at 0, freed at 4, allocated at 6 and freed at 10.

// A spreadsheet's row of sums would pass for one huge buffer.
var totalLabel = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum)?:?$`)

type lifetimeColumns struct{ id, lower, upper, size, alignment, gaps int }

func lifetimeColumnsOf(t *table) lifetimeColumns {
	return lifetimeColumns{
		t.column("id", "buffer", "buffer_id"), t.column("lower", "start", "begin"), t.column("upper", "end"),
		t.column("size"), t.column("alignment"), t.column("gaps"),
	}
}

func (c lifetimeColumns) areThere() bool { return min(c.lower, c.upper, c.size) >= 0 }

// A span is the times from lower up to, but not including, upper.
type span struct{ lower, upper int }

// A moment is the start of a span, or with size 0 its end.
type moment struct{ time, size, alignment, line int }

func (p *player) lifetimes(t *table, columns lifetimeColumns) error {
	if err := t.checkOnce("alignment", "gaps"); err != nil {
		return err
	}
	var moments []moment
	err := p.eachRow(t, func() error {
		ofRow, err := columns.moments(t)
		if err == nil && len(ofRow) == 0 {
			p.emit(Event{Action: Skip, Line: t.line})
		}
		moments = append(moments, ofRow...)
		return err
	})
	if err != nil {
		return err
	}
	// At equal times frees come first.
	slices.SortFunc(moments, func(a, b moment) int {
		return cmp.Or(cmp.Compare(a.time, b.time), min(a.size, 1)-min(b.size, 1), a.line-b.line)
	})
	for i := 0; i < len(moments) && !p.stopped; i++ {
		if m := moments[i]; m.size == 0 {
			p.free(uint64(m.line), m.line)
		} else {
			p.allocate(uint64(m.line), m.size, m.alignment, m.line)
		}
	}
	return nil
}

// moments returns the allocations and frees of the current row: a pair for each part of its life that no gap covers.
func (c lifetimeColumns) moments(t *table) (moments []moment, _ error) {
	lower, lowerErr := t.number(c.lower)
	upper, upperErr := t.number(c.upper)
	size, sizeErr := t.size(c.size)
	alignment, alignmentErr := c.alignmentOf(t)
	switch err := cmp.Or(lowerErr, upperErr, sizeErr, alignmentErr); {
	case err != nil:
		return nil, err
	case c.id >= 0 && totalLabel.MatchString(t.row[c.id]):
		return nil, t.errorf("id is %q, as in a row of totals; remove the row, or give it another id", t.row[c.id])
	case lower > upper || upper == math.MaxInt && c.pastEnd(t) > 0:
		return nil, t.errorf("%s, %d, is above %s, %d", t.header[c.lower], lower, t.header[c.upper], upper)
	}
	upper += c.pastEnd(t)
	gaps, err := c.gapsOf(t, span{lower, upper})
	for _, gap := range append(gaps, span{upper, upper}) {
		if lower < gap.lower && size > 0 {
			moments = append(moments, moment{lower, size, alignment, t.line}, moment{gap.lower, 0, 0, t.line})
		}
		lower = max(lower, gap.upper)
	}
	return moments, err
}

// pastEnd returns what to add to an upper end to make it exclusive. That is 1 in older files, which name the column "end", and in
// which the ends of lives and of gaps are inclusive.
func (c lifetimeColumns) pastEnd(t *table) int {
	if strings.EqualFold(t.header[c.upper], "end") {
		return 1
	}
	return 0
}

func (c lifetimeColumns) alignmentOf(t *table) (int, error) {
	if c.alignment < 0 || t.row[c.alignment] == "" {
		return 0, nil
	}
	alignment, err := t.size(c.alignment)
	if alignment&(alignment-1) != 0 {
		return 0, t.errorf("alignment is %d, and allot aligns only to powers of two", alignment)
	}
	return alignment, err
}

// gapsOf gives the times at which the buffer needs no memory, earliest first.
func (c lifetimeColumns) gapsOf(t *table, life span) (gaps []span, _ error) {
	if c.gaps < 0 {
		return nil, nil
	}
	for _, text := range strings.Fields(t.row[c.gaps]) {
		from, to, _ := strings.Cut(text, "-")
		lower, lowerErr := strconv.Atoi(from)
		upper, upperErr := strconv.Atoi(to)
		switch {
		case strings.Contains(text, "@"):
			return nil, t.errorf("the gap %.40q has a window, in which a part of the buffer stays live; that cannot be replayed", text)
		case lowerErr != nil || upperErr != nil:
			return nil, t.errorf("a gap is %.40q; write gaps as 4-12 15-17, in a column that a spreadsheet keeps as text", text)
		case lower > upper || lower < life.lower || upper > life.upper-c.pastEnd(t):
			return nil, t.errorf("the gap %s does not lie in the buffer's life", text)
		}
		gaps = append(gaps, span{lower, upper + c.pastEnd(t)})
	}
	slices.SortFunc(gaps, func(a, b span) int { return cmp.Compare(a.lower, b.lower) })
	return gaps, nil
}
