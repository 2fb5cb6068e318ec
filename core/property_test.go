package core

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

// subject drives one allocator against the byte model.
type subject struct {
	allocator Allocator
	model     *byteModel
	live      []Block
}

func (s *subject) took(t *rapid.T, b Block, size, alignment int) {
	require.GreaterOrEqual(t, b.Size, size)
	require.Zero(t, b.Addr%uintptr(alignment))
	s.model.mark(t, b, true)
	s.live = append(s.live, b)
}

func (s *subject) freeOne(t *rapid.T) {
	if len(s.live) == 0 {
		t.Skip("nothing is live")
	}
	i := rapid.IntRange(0, len(s.live)-1).Draw(t, "victim")
	b := s.live[i]
	require.ErrorIs(t, s.allocator.Free(Block{Addr: b.Addr, Size: b.Size + 1}), ErrFreed)
	if err := s.allocator.Free(b); errors.Is(err, errInjected) {
		require.NoError(t, s.allocator.Free(b))
	} else {
		require.NoError(t, err)
	}
	require.ErrorIs(t, s.allocator.Free(b), ErrFreed)
	s.model.mark(t, b, false)
	s.live = slices.Delete(s.live, i, i+1)
}

func (s *subject) flush(t *rapid.T) {
	if err := s.allocator.Flush(); errors.Is(err, errInjected) {
		require.NoError(t, s.allocator.Flush())
	} else {
		require.NoError(t, err)
	}
}

func (s *subject) freeAll(t *rapid.T) {
	for len(s.live) > 0 {
		s.freeOne(t)
	}
	s.flush(t)
}

var (
	anyAlignment = rapid.SampledFrom([]int{1, 1, 1, 2, 8, 64, 256})
	anyCall      = rapid.IntRange(0, 40)
)

func TestBestFitPlacesExactlyAsTheModelDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		region := Block{Addr: 1001, Size: 6000}
		a := NewBestFit(region)
		s := &subject{allocator: a, model: newByteModel(region)}
		alloc := func(t *rapid.T) {
			size := rapid.OneOf(rapid.IntRange(1, 3000), rapid.IntRange(128, 131)).Draw(t, "size")
			want, fits := s.model.bestFit(size)
			b, err := a.Alloc(size)
			if !fits {
				require.ErrorIs(t, err, ErrOutOfMemory)
				return
			}
			require.Equal(t, Block{Addr: want.Addr, Size: size}, b)
			s.took(t, b, size, 1)
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc": alloc, "alloc again": alloc, "free": s.freeOne,
			"": func(t *rapid.T) {
				checkSpace(t, a.space)
				require.Len(t, s.model.runs(false), a.FreeBlocks())
			},
		})
		s.freeAll(t)
		require.Equal(t, 1, a.FreeBlocks())
	})
}

func TestBufferedReusesOnlyCloseSizesAndEvictsBeforeRefusing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		region := Block{Addr: 64, Size: 4000}
		under := newRecorder(region)
		under.failAt = anyCall.Draw(t, "failAt")
		s := &subject{allocator: NewBuffered(under), model: newByteModel(region)}
		t.Repeat(map[string]func(*rapid.T){
			"free": s.freeOne,
			"alloc": func(t *rapid.T) {
				size := rapid.IntRange(1, 2000).Draw(t, "size")
				reusable := false
				for b := range under.out {
					reusable = reusable || !slices.Contains(s.live, b) && size <= b.Size && b.Size < 2*size
				}
				before := under.calls
				b, err := s.allocator.Alloc(size)
				require.Equal(t, reusable, under.calls == before)
				switch {
				case errors.Is(err, errInjected):
				case err != nil:
					require.ErrorIs(t, err, ErrOutOfMemory)
					require.Len(t, under.out, len(s.live))
				default:
					require.Less(t, b.Size, 2*size)
					s.took(t, b, size, 1)
				}
			},
		})
		s.freeAll(t)
		require.Empty(t, under.out)
	})
}

func TestAlignedAlignsAndReturnsItsPadding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		region := Block{Addr: 77, Size: 5000}
		under := newRecorder(region)
		under.failAt = anyCall.Draw(t, "failAt")
		alignment := anyAlignment.Draw(t, "alignment")
		a, err := NewAligned(under, alignment)
		require.NoError(t, err)
		s := &subject{allocator: a, model: newByteModel(region)}
		t.Repeat(map[string]func(*rapid.T){
			"free": s.freeOne,
			"alloc": func(t *rapid.T) {
				size := rapid.IntRange(1, 900).Draw(t, "size")
				if b, err := a.Alloc(size); err == nil {
					require.True(t, under.out[Block{Addr: b.end() - uintptr(size+alignment), Size: size + alignment}])
					s.took(t, b, size, alignment)
				}
			},
			"": func(t *rapid.T) { require.Len(t, under.out, len(s.live)) },
		})
		s.freeAll(t)
		require.Empty(t, under.out)
	})
}

func TestGrowingStaysInItsChunksAndRefusesOnlyWhenNothingFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		region := Block{Addr: 100, Size: 5000}
		under := newRecorder(region)
		under.failAt = anyCall.Draw(t, "failAt")
		a := NewGrowing(under, rapid.IntRange(0, 1500).Draw(t, "chunk"))
		s := &subject{allocator: a, model: newByteModel(region)}
		inOneChunk := func(b Block) bool {
			for chunk := range under.out {
				if chunk.Addr <= b.Addr && b.end() <= chunk.end() {
					return true
				}
			}
			return false
		}
		alloc := func(t *rapid.T) {
			size, alignment := rapid.IntRange(1, 2500).Draw(t, "size"), anyAlignment.Draw(t, "alignment")
			b, err := a.AllocAligned(size, alignment)
			if err == nil {
				require.True(t, inOneChunk(b))
				s.took(t, b, size, alignment)
			} else if !errors.Is(err, errInjected) {
				require.ErrorIs(t, err, ErrOutOfMemory)
				require.Zero(t, a.space.holes[idleChunks].count)
				for _, hole := range s.model.runs(false) {
					for at := hole.Addr; at+uintptr(size) <= hole.end(); at++ {
						require.False(t, at%uintptr(alignment) == 0 && inOneChunk(Block{Addr: at, Size: size}))
					}
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc": alloc, "alloc again": alloc, "free": s.freeOne, "flush": s.flush,
			"": func(t *rapid.T) { checkSpace(t, a.space) },
		})
		s.freeAll(t)
		require.Empty(t, under.out)
	})
}

func TestPagedBacksEveryLiveByteUnderItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		page := rapid.SampledFrom([]int{2, 16, 128}).Draw(t, "page")
		region := Block{Addr: 1024, Size: 8192}
		limit := rapid.IntRange(1, 1024/page).Draw(t, "pages") * page
		pager := &modelPager{t: t, backed: newByteModel(region), page: page, failAt: anyCall.Draw(t, "failAt")}
		pager.room = rapid.SampledFrom([]int{limit, limit, limit / 2}).Draw(t, "room")
		a, err := NewPaged(pager, region, page, int64(limit))
		require.NoError(t, err)
		s := &subject{allocator: a, model: newByteModel(region)}
		usedBytes := func() (used int) {
			for flags := range slices.Chunk(s.model.taken, page) {
				if slices.Contains(flags, true) {
					used += page
				}
			}
			return used
		}
		alloc := func(t *rapid.T) {
			size, alignment := rapid.IntRange(1, limit).Draw(t, "size"), anyAlignment.Draw(t, "alignment")
			before := pager.bytes
			b, err := a.AllocAligned(size, alignment)
			if err == nil {
				s.took(t, b, size, alignment)
				return
			}
			require.True(t, pager.bytes <= before || errors.Is(err, errInjected), "a refusal committed memory")
			if !errors.Is(err, errInjected) {
				require.ErrorIs(t, err, ErrOutOfMemory)
				whole := (size + page - 1) / page * page
				require.Greater(t, usedBytes()+whole+page, pager.room, "refused with room to spare")
				require.True(t, len(s.live) > 0 || pager.room < limit, "an empty allocator refused")
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc": alloc, "alloc again": alloc, "free": s.freeOne,
			"flush": func(t *rapid.T) {
				s.flush(t)
				require.Equal(t, usedBytes(), pager.bytes)
			},
			"": func(t *rapid.T) {
				checkSpace(t, a.space)
				require.LessOrEqual(t, pager.bytes, limit)
				require.Equal(t, usedBytes(), a.used*page)
				require.Equal(t, pager.backed.runs(true), slices.Collect(a.Committed()))
				for _, b := range s.live {
					require.False(t, slices.Contains(pager.backed.taken[b.Addr-region.Addr:][:b.Size], false))
				}
			},
		})
		s.freeAll(t)
		require.Zero(t, pager.bytes)
	})
}
