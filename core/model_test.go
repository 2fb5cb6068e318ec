package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
)

var errInjected = errors.New("injected failure")

// byteModel is the slow, obvious picture of a region: one flag for each byte.
type byteModel struct {
	base  uintptr
	taken []bool
}

func newByteModel(region Block) *byteModel {
	return &byteModel{base: region.Addr, taken: make([]bool, region.Size)}
}

func (m *byteModel) mark(t require.TestingT, b Block, taken bool) {
	require.True(t, b.Addr >= m.base && b.end() <= m.base+uintptr(len(m.taken)), "%+v is outside the region", b)
	flags := m.taken[b.Addr-m.base:][:b.Size]
	require.False(t, slices.Contains(flags, taken), "%+v overlaps, or was not taken", b)
	for i := range flags {
		flags[i] = taken
	}
}

func (m *byteModel) runs(taken bool) []Block {
	var runs []Block
	for i, flag := range m.taken {
		switch {
		case flag != taken:
		case i > 0 && m.taken[i-1] == taken:
			runs[len(runs)-1].Size++
		default:
			runs = append(runs, Block{Addr: m.base + uintptr(i), Size: 1})
		}
	}
	return runs
}

func (m *byteModel) bestFit(size int) (best Block, found bool) {
	for _, hole := range m.runs(false) {
		if hole.Size >= size && (!found || hole.Size < best.Size) {
			best, found = hole, true
		}
	}
	return best, found
}

// recorder is a layer below that remembers what is out, and fails one chosen call.
type recorder struct {
	Allocator
	out           map[Block]bool
	calls, failAt int
}

func newRecorder(region Block) *recorder {
	return &recorder{Allocator: NewBestFit(region), out: map[Block]bool{}}
}

func (r *recorder) Alloc(size int) (Block, error) {
	if r.calls++; r.calls == r.failAt {
		return Block{}, errInjected
	}
	b, err := r.Allocator.Alloc(size)
	if err == nil {
		r.out[b] = true
	}
	return b, err
}

func (r *recorder) Free(b Block) error {
	if r.calls++; r.calls == r.failAt {
		return errInjected
	}
	delete(r.out, b)
	return r.Allocator.Free(b)
}

// modelPager checks the Pager contract, and fails one chosen call.
type modelPager struct {
	t                   require.TestingT
	backed              *byteModel
	bytes, room         int
	calls, failAt, page int
}

func (p *modelPager) Commit(b Block) error {
	if p.calls++; p.calls == p.failAt {
		return errInjected
	}
	if p.bytes+b.Size > p.room {
		return fmt.Errorf("%w: the device is full", ErrOutOfMemory)
	}
	p.change(b, true)
	p.bytes += b.Size
	return nil
}

func (p *modelPager) Decommit(b Block) error {
	if p.calls++; p.calls == p.failAt {
		return errInjected
	}
	p.change(b, false)
	p.bytes -= b.Size
	return nil
}

func (p *modelPager) change(b Block, backed bool) {
	require.Zero(p.t, (int(b.Addr)|b.Size)%p.page, "%+v is not whole pages", b)
	p.backed.mark(p.t, b, backed)
}

// checkSpace verifies the invariants of a space: each list is in order, and no two holes touch.
func checkSpace(t require.TestingT, s *space) {
	for on := range holeLists {
		count := 0
		var last *segment
		for r := s.smallest(on, 0); r != 0; r = s.following(r) {
			seg := s.segments.at(r)
			count++
			ordered := last == nil || last.before(seg.size, seg.addr)
			merged := s.segments.at(seg.prev).list > back && s.segments.at(seg.next).list == inUse
			if on > back { // set aside for the block below
				merged = s.segments.at(seg.prev).list == inUse
			}
			linked := seg.next == 0 || s.segments.at(seg.next).addr == seg.end()
			require.True(t, seg.list == on && ordered && merged && linked, "bad hole %+v", seg)
			last = seg
		}
		require.Equal(t, s.holes[on].count, count)
		require.True(t, count == 0 || last == s.segments.at(s.largest(on)))
	}
}
