package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxRowBytes = 1 << 20

// A table is a CSV file whose columns are found by name.
type table struct {
	csv    *csv.Reader
	budget *io.LimitedReader // for the row being read
	header []string
	row    []string
	line   int
}

func openTable(r io.Reader) (*table, error) {
	buffered := bufio.NewReader(r)
	r = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		var err error
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, err
		}
	}
	t := &table{budget: &io.LimitedReader{R: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}}
	t.csv = csv.NewReader(t.budget)
	t.csv.FieldsPerRecord, t.csv.ReuseRecord, t.csv.TrimLeadingSpace = -1, true, true
	if err := t.next(); errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty")
	} else if err != nil {
		return nil, err
	}
	t.header = slices.Clone(t.row)
	return t, nil
}

// next reads a row that is not blank, less the empty cells that spreadsheets add on the right.
func (t *table) next() (err error) {
	for {
		t.budget.N = maxRowBytes
		t.row, err = t.csv.Read()
		if t.budget.N == 0 {
			return fmt.Errorf("after line %d: a row is longer than %d bytes; is this a CSV file?", t.line, maxRowBytes)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("after line %d: the file is cut short: %w", t.line, err)
		} else if err != nil {
			return err
		}
		t.line, _ = t.csv.FieldPos(0)
		cells, filled := len(t.row), 0
		for i, cell := range t.row {
			t.row[i] = strings.TrimSpace(cell)
			if t.row[i] != "" {
				filled = i + 1
			}
		}
		switch {
		case filled == 0:
			continue
		case t.header == nil && strings.Contains(strings.Join(t.row, ""), "\r"):
			return t.errorf("the rows end in a bare CR; save the file with LF or CRLF between rows")
		case t.header == nil:
			t.row = t.row[:filled]
		case cells < len(t.header) || filled > len(t.header):
			return t.errorf("%d cells, but the header has %d: %.80q", cells, len(t.header), strings.Join(t.row, ","))
		}
		return nil
	}
}

// columns gives the position of each name, or nil unless each is there exactly once.
func (t *table) columns(names ...string) (positions []int) {
	for _, name := range names {
		isName := func(cell string) bool { return strings.EqualFold(cell, name) }
		at := slices.IndexFunc(t.header, isName)
		if at < 0 || slices.ContainsFunc(t.header[at+1:], isName) {
			return nil
		}
		positions = append(positions, at)
	}
	return positions
}

func (t *table) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", t.line, fmt.Sprintf(format, args...))
}

// number does not guess at 1.234 or 9.4E+07: one is ambiguous, and the other has lost digits.
func (t *table) number(column int) (int, error) {
	n, err := strconv.Atoi(t.row[column])
	if err != nil {
		return 0, t.errorf("%s is %.40q; it must be a whole 64-bit number in plain digits, with no separator, exponent or unit",
			t.header[column], t.row[column])
	}
	return n, nil
}

func (t *table) size(column int) (int, error) {
	n, err := t.number(column)
	if n < 0 {
		return 0, t.errorf("%s is negative: %d", t.header[column], n)
	}
	return n, err
}
