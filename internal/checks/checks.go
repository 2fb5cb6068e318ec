// Package checks finds writes to host memory that is not the writer's: past the end of a buffer, or after its Free.
//
// A buffer is followed by a guard while it is lent, and is filled with poison once it is back. A Book belongs to one
// actor, and is used in its turns: the poison must be there before Free returns.
package checks

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
)

const (
	// GuardSize is how many bytes must follow each buffer.
	GuardSize = 64
	// Only this much at each end of a buffer is poisoned, which bounds the length of a turn.
	poisonedEnd = 2 << 20
)

// The pattern varies, so that a stray write of any one value is mostly seen. It is no small number, pointer or text.
var pattern = bytes.Repeat([]byte{0xdb, 0xe7, 0xdd, 0xf3, 0xd5, 0xeb, 0xdf, 0xf9}, 512)

type record struct {
	memory    []byte // with the guard
	allocated ledger.Note
	freed     callstack.Stack
	poisoned  bool
}

// Book has the buffers that are lent or poisoned, by address.
type Book struct {
	place   core.Place
	report  func(error)
	records map[uintptr]*record
}

// NewBook makes a book that gives each misuse to report.
func NewBook(place core.Place, report func(error)) *Book {
	return &Book{place, report, map[uintptr]*record{}}
}

// Lend puts a guard behind a buffer.
func (b *Book) Lend(region transfer.Region, note ledger.Note) {
	b.Forget(region.Addr)
	memory, _ := region.Slice(0, region.Size+GuardSize).Bytes()
	fill(memory[region.Size:])
	b.records[region.Addr] = &record{memory: memory, allocated: note}
}

// Freed notes where a handle to a buffer was freed. The last such place is reported.
func (b *Book) Freed(addr uintptr, stack callstack.Stack) { b.records[addr].freed = stack }

// CheckGuard looks for a write past the end of a buffer that is lent.
func (b *Book) CheckGuard(addr uintptr) {
	r := b.records[addr]
	size := len(r.memory) - GuardSize
	if at := firstChange(r.memory[size:]); at >= 0 {
		b.report(&misuse{"write past the end", b.place, size, size + at, r.allocated, r.freed})
		fill(r.memory[size:])
	}
}

// Resized moves the guard of a buffer, which was at addr.
func (b *Book) Resized(addr uintptr, now transfer.Region) { b.Lend(now, b.records[addr].allocated) }

// Return checks the guard of a buffer that has come back, and poisons it.
func (b *Book) Return(addr uintptr) {
	b.CheckGuard(addr)
	r := b.records[addr]
	for _, part := range poisonedParts(len(r.memory) - GuardSize) {
		fill(r.memory[part[0]:part[1]])
	}
	r.poisoned = true
}

// Forget checks the poison of a buffer that was returned, if there is one at addr, before its memory is used again.
func (b *Book) Forget(addr uintptr) {
	r := b.records[addr]
	delete(b.records, addr)
	if r == nil || !r.poisoned {
		return
	}
	size := len(r.memory) - GuardSize
	for _, part := range poisonedParts(size) {
		if at := firstChange(r.memory[part[0]:part[1]]); at >= 0 {
			b.report(&misuse{"write after Free", b.place, size, part[0] + at, r.allocated, r.freed})
			return
		}
	}
}

func poisonedParts(size int) [2][2]int {
	head := min(size, poisonedEnd)
	return [2][2]int{{0, head}, {max(head, size-poisonedEnd), size}}
}

func fill(p []byte) {
	for part := range slices.Chunk(p, len(pattern)) {
		copy(part, pattern)
	}
}

func firstChange(p []byte) int {
	for start := 0; start < len(p); start += len(pattern) {
		part := p[start:min(start+len(pattern), len(p))]
		if bytes.HasPrefix(pattern, part) {
			continue
		}
		for i := range part {
			if part[i] != pattern[i] {
				return start + i
			}
		}
	}
	return -1
}

// misuse formats late, outside the turn.
type misuse struct {
	what         string
	place        core.Place
	size, offset int
	allocated    ledger.Note
	freed        callstack.Stack
}

func (m *misuse) Error() string {
	where := func(stack callstack.Stack, otherwise string) string {
		if stack == (callstack.Stack{}) {
			return otherwise + "\n"
		}
		return "at\n" + stack.String()
	}
	return fmt.Sprintf("%v: %v: %s, at offset %d of a buffer of %d bytes tagged %q\nallocated %sfreed %s",
		core.ErrInvalid, m.place, m.what, m.offset, m.size, m.allocated.Tag,
		where(m.allocated.Stack, "by message"), where(m.freed, "by message, or by its owner's end"))
}

func (*misuse) Unwrap() error { return core.ErrInvalid }
