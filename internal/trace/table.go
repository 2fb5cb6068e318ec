package trace

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads CSV as people and spreadsheets save it.
//
// The problem: a trace may have passed through Excel, R or pandas. It can then have a byte-order mark, title lines, another
// separator, other line ends, and numbers such as 1e+05.
//
// The rule: accept every form that has one meaning, and refuse any other with its line number. The header is the first line that
// names the wanted columns, and it decides the separator.
//
// For example, "Run 7", "lower;upper;size", "0;4;1e+05" is a title, a header and one buffer of 100000 bytes. A size of 1.23457E+11
// is refused, because a spreadsheet has rounded it.

const maxRowBytes = 1 << 20

// A table is a CSV file whose columns are found by name.
type table struct {
	csv    *csv.Reader
	budget *io.LimitedReader // bounds the bytes of the row being read
	above  int               // the count of lines up to and including the header
	header []string
	row    []string
	line   int
}

// A header is looked for in this many lines.
const mostTitleLines = 1000

// openTable takes the first row that names the columns for the header, with whichever separator makes it do so.
func openTable(r io.Reader, namesColumns func(*table) bool) (*table, error) {
	t := &table{budget: &io.LimitedReader{R: &lineEnds{r: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}, N: maxRowBytes}}
	lines := bufio.NewReader(t.budget)
	var first string
	for t.above < mostTitleLines {
		line, err := lines.ReadString('\n')
		t.above++
		t.line, line = t.above, strings.TrimSuffix(line, "\n")
		if separator := t.readHeader(line, namesColumns); separator != 0 && !describesHeader(line, lines, namesColumns) {
			t.csv = newCSV(lines, separator)
			return t, nil
		}
		first = cmp.Or(first, strings.TrimSpace(line))
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, t.readError(err)
		}
	}
	if first == "" {
		return nil, errors.New("the file is empty")
	}
	return nil, fmt.Errorf("no row names the columns Action, Pointer and Size, or lower, upper and size, once each; the first is %.100q. "+
		"Save the file as CSV in UTF-8", first)
}

// readHeader gives the separator with which a line names the columns, or 0.
func (t *table) readHeader(line string, namesColumns func(*table) bool) rune {
	for _, separator := range ",;\t" {
		t.header, _ = newCSV(strings.NewReader(line), separator).Read() // a title need not be CSV
		t.header = t.header[:trim(t.header)]
		if namesColumns(t) {
			return separator
		}
	}
	return 0
}

// describesHeader reports whether a line is a comment with the header still to come. NumPy writes the header itself as a comment.
func describesHeader(line string, rest *bufio.Reader, namesColumns func(*table) bool) bool {
	ahead, _ := rest.Peek(rest.Size())
	isHeader := func(line string) bool { return new(table).readHeader(line, namesColumns) != 0 }
	return strings.HasPrefix(line, "#") && slices.ContainsFunc(strings.Split(string(ahead), "\n"), isHeader)
}

// lineEnds turns CR and CRLF into LF. encoding/csv does not know the CR of Excel's "CSV (Macintosh)".
type lineEnds struct {
	r       io.Reader
	afterCR bool
}

func (l *lineEnds) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	kept := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !l.afterCR {
			kept = append(kept, c)
		}
		l.afterCR = c == '\r'
	}
	return len(kept), err
}

func newCSV(r io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(r)
	// With tabs as separators, TrimLeadingSpace would also swallow the tab after an empty cell.
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord, reader.TrimLeadingSpace = separator, -1, true, separator != '\t'
	return reader
}

// trim takes the spaces off each cell, and gives the number of cells up to the last that is not empty.
func trim(row []string) (filled int) {
	for i, cell := range row {
		row[i] = strings.TrimSpace(cell)
		if row[i] != "" {
			filled = i + 1
		}
	}
	return filled
}

func (t *table) readError(err error) error {
	if parse, ok := errors.AsType[*csv.ParseError](err); ok {
		parse.StartLine, parse.Line = parse.StartLine+t.above, parse.Line+t.above
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("after line %d: the file is cut short: %w", t.line, err)
	}
	return err
}

// next reads a row that is not blank, less the empty cells that spreadsheets add on the right.
func (t *table) next() (err error) {
	for {
		t.budget.N = maxRowBytes
		t.row, err = t.csv.Read()
		if t.budget.N == 0 {
			return fmt.Errorf("after line %d: a row is longer than %d bytes; is this a CSV file?", t.line, maxRowBytes)
		}
		if err != nil {
			return t.readError(err)
		}
		t.line, _ = t.csv.FieldPos(0)
		t.line += t.above
		switch cells, filled := len(t.row), trim(t.row); {
		case filled == 0:
			continue
		case cells < len(t.header) || filled > len(t.header):
			return t.errorf("%d cells, but the header has %d: %.80q", cells, len(t.header), strings.Join(t.row, ","))
		}
		return nil
	}
}

// column gives the position of whichever of some names is there, or -1 unless there is exactly one.
func (t *table) column(names ...string) int {
	isName := func(cell string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(cell, name) })
	}
	at := slices.IndexFunc(t.header, isName)
	if at < 0 || slices.ContainsFunc(t.header[at+1:], isName) {
		return -1
	}
	return at
}

// checkOnce refuses a header that has one of these optional columns twice. column gives -1 for such a name, so its values would
// otherwise be ignored silently.
func (t *table) checkOnce(names ...string) error {
	for _, name := range names {
		if t.column(name) < 0 && slices.ContainsFunc(t.header, func(cell string) bool { return strings.EqualFold(cell, name) }) {
			return t.errorf("two columns are named %s", name)
		}
	}
	return nil
}

func (t *table) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", t.line, fmt.Sprintf(format, args...))
}

// A whole number as R, pandas and NumPy write it: 1e+05, 5000.0 or 5.000000e+03. Not 5.000, which may be five thousand.
var wholeAsFloat = regexp.MustCompile(`^-?\d+(\.0|(\.\d{1,20})?[eE]\+?\d\d?)$`)

// A spreadsheet saves a number of twelve digits or more with six of them, as 1.23457E+11.
const leastRounded = 100_000_000_000

func (t *table) number(column int) (int, error) {
	text := t.row[column]
	n, err := strconv.Atoi(text)
	if err == nil {
		return n, nil
	}
	if wholeAsFloat.MatchString(text) {
		if f, _ := strconv.ParseFloat(text, 64); f == math.Trunc(f) && math.Abs(f) < leastRounded {
			return int(f), nil
		}
	}
	return 0, t.errorf("%s is %.40q; it must be a whole 64-bit number with no separator or unit, and in plain digits if it has over eleven",
		t.header[column], text)
}

func (t *table) size(column int) (int, error) {
	n, err := t.number(column)
	if n < 0 {
		return 0, t.errorf("%s is negative: %d", t.header[column], n)
	}
	return n, err
}
