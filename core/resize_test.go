package core

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// regionPager cuts regions from one range, with a gap after each.
type regionPager struct {
	*modelPager
	next, end uintptr
}

func (p *regionPager) MoreAddresses(least int) (Block, error) {
	b := Block{Addr: p.next, Size: (least + 4*p.page) &^ (p.page - 1)}
	if b.end() > p.end {
		return Block{}, ErrOutOfMemory
	}
	p.next = b.end() + uintptr(p.page)
	return b, nil
}

func TestPagedResizesInPlaceAndCountsItsPages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const page, limit = 32, 1024
		all := Block{Addr: 4096, Size: 16384}
		pager := &regionPager{&modelPager{t: t, backed: newByteModel(all), room: limit, page: page, failAt: anyCall.Draw(t, "failAt")}, all.Addr, all.end()}
		first, _ := pager.MoreAddresses(256)
		a, err := NewPaged(pager, first, page, limit)
		require.NoError(t, err)
		s, mosts := &subject{allocator: a, model: newByteModel(all)}, map[uintptr]int{}
		resize := func(t *rapid.T) {
			if len(s.live) == 0 {
				t.Skip("nothing is live")
			}
			b, size := &s.live[rapid.IntRange(0, len(s.live)-1).Draw(t, "block")], rapid.IntRange(1, 600).Draw(t, "size")
			resized, err := a.controls().Resize(*b, size)
			require.False(t, errors.Is(err, ErrTooLarge) && size <= max(mosts[b.Addr], b.Size), "its addresses were given away")
			require.True(t, resized == *b && err != nil || resized == Block{Addr: b.Addr, Size: size} && err == nil)
			s.model.mark(t, *b, false)
			s.model.mark(t, resized, true)
			*b = resized
		}
		t.Repeat(map[string]func(*rapid.T){
			"free": s.freeOne, "flush": s.flush, "resize": resize, "resize again": resize,
			"alloc": func(t *rapid.T) {
				size, alignment := rapid.IntRange(1, 400).Draw(t, "size"), anyAlignment.Draw(t, "alignment")
				if b, err := a.AllocAligned(size, alignment); err == nil {
					s.took(t, b, size, alignment)
					mosts[b.Addr] = 0
				}
			},
			"growable": func(t *rapid.T) {
				size, alignment := rapid.IntRange(1, 100).Draw(t, "size"), anyAlignment.Draw(t, "alignment")
				most := rapid.IntRange(size, 500).Draw(t, "most")
				if b, err := a.controls().AllocGrowable(size, most, alignment); err == nil {
					s.took(t, b, size, alignment)
					mosts[b.Addr] = most
				}
			},
			"trim": func(t *rapid.T) {
				if _, err := a.controls().Trim(func(cached Block) Block { return Block{Addr: cached.Addr, Size: page} }); err != nil {
					_, err = a.controls().Trim(func(cached Block) Block { return cached })
					require.NoError(t, err)
				}
				require.EqualValues(t, a.controls().InUse(), pager.bytes)
			},
			"": func(t *rapid.T) {
				checkSpace(t, a.space)
				used := 0
				for at := 0; at < all.Size; at += page {
					if slices.Contains(s.model.taken[at:at+page], true) {
						require.True(t, pager.backed.taken[at], "a live byte has no page")
						used += page
					}
				}
				require.EqualValues(t, used, a.controls().InUse())
			},
		})
		s.freeAll(t)
		require.Zero(t, pager.bytes)
	})
}
