package core

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func newTestPaged(t *testing.T, page, limit int) (*Paged, *modelPager) {
	region := Block{Addr: 1 << 20, Size: 16 * limit}
	pager := &modelPager{t: t, backed: newByteModel(region), page: page, room: limit}
	a, err := NewPaged(pager, region, page, int64(limit))
	require.NoError(t, err)
	return a, pager
}

func TestEveryAllocatorHasOneRuleForOddSizes(t *testing.T) {
	region := Block{Addr: 4096, Size: 4096}
	aligned, err := NewAligned(NewBestFit(region), 64)
	require.NoError(t, err)
	paged, _ := newTestPaged(t, 256, 4096)
	for _, a := range []Allocator{
		NewBestFit(region), NewBuffered(NewBestFit(region)), aligned, NewGrowing(NewBestFit(region), 512), paged,
	} {
		t.Run(fmt.Sprintf("%T", a), func(t *testing.T) {
			b, err := a.Alloc(0)
			require.NoError(t, err)
			require.Zero(t, b)
			require.NoError(t, a.Free(b))
			require.ErrorIs(t, a.Free(region), ErrFreed)
			for _, size := range []int{-1, math.MinInt} {
				_, err = a.Alloc(size)
				require.ErrorIs(t, err, ErrInvalid)
			}
			for below := range 511 {
				_, err = a.Alloc(math.MaxInt - below)
				require.True(t, isShortage(err), "got %v", err)
			}
			_, err = a.Alloc(4000)
			require.NoError(t, err)
		})
	}
}

func TestZeroAllocatorsGiveErrorsAndNeverPanic(t *testing.T) {
	overNil, err := NewAligned(nil, 64)
	require.NoError(t, err)
	for _, a := range []Allocator{
		new(BestFit), new(Buffered), new(Aligned), new(Growing), new(Paged), NewBuffered(nil), NewGrowing(nil, 512), overNil,
	} {
		t.Run(fmt.Sprintf("%T", a), func(t *testing.T) {
			_, err := a.Alloc(1)
			require.ErrorIs(t, err, ErrInvalid)
			require.Error(t, a.Free(Block{Addr: 64, Size: 1}))
			require.NotPanics(t, func() { _ = a.Flush() })
		})
	}
	require.Zero(t, new(BestFit).FreeBlocks())
	require.Empty(t, slices.Collect(new(Paged).Committed()))
}

func TestBadConfigurationIsInvalid(t *testing.T) {
	for _, alignment := range []int{0, -8, 48, math.MinInt} {
		_, err := NewAligned(nil, alignment)
		require.ErrorIs(t, err, ErrInvalid)
		_, err = NewPaged(nil, Block{Size: 4096}, alignment, 4096)
		require.ErrorIs(t, err, ErrInvalid)
	}
	_, err := NewPaged(nil, Block{Addr: 1, Size: 4096}, 256, 4096)
	require.ErrorIs(t, err, ErrInvalid)
	_, err = NewPaged(nil, Block{Size: 4096}, 256, 255)
	require.ErrorIs(t, err, ErrInvalid)
}

func TestCrowdedBinGivesLowestAddressFirst(t *testing.T) {
	const count = 20_000
	a := NewBestFit(Block{Size: 2 * count * 100})
	for range 2 * count {
		_, err := a.Alloc(100)
		require.NoError(t, err)
	}
	for i := range count {
		require.NoError(t, a.Free(Block{Addr: uintptr(i * 7919 % count * 200), Size: 100}))
	}
	require.Equal(t, count, a.FreeBlocks())
	for i := range count {
		b, err := a.Alloc(100)
		require.NoError(t, err)
		require.Equal(t, uintptr(i*200), b.Addr)
	}
}

func TestPagedGivesBackOnlyWhatIsNeeded(t *testing.T) {
	a, pager := newTestPaged(t, 16, 160)
	first, err := a.Alloc(96)
	require.NoError(t, err)
	_, err = a.Alloc(16)
	require.NoError(t, err)
	require.NoError(t, a.Free(first))

	_, err = a.Alloc(112)
	require.NoError(t, err)
	require.Equal(t, 160, pager.bytes)

	calls := pager.calls
	_, err = a.Alloc(32)
	require.NoError(t, err)
	require.Equal(t, calls, pager.calls, "the pages that were kept serve the next request")
}

func TestPlaceNamesItsNode(t *testing.T) {
	require.Equal(t, "cuda:1", Place{Kind: "cuda", Index: 1}.String())
	require.Equal(t, "host:0@db:80", Place{Kind: "host", Node: "db:80"}.String())
}

func TestNoAllocationCopiesOrRehashesAWholeTable(t *testing.T) {
	const count = headLength + 2*shelfLength
	a := NewBestFit(Block{Size: count * 64})
	index := &a.space.live
	for i := range count {
		before := index.buckets.length
		_, err := a.Alloc(64)
		require.NoError(t, err)
		require.LessOrEqual(t, index.buckets.length-before, uint32(splitsAtOnce))
		earlier := Block{Addr: uintptr(i / 2 * 64), Size: 64}
		require.NotZero(t, index.find(&a.space.segments, earlier), "a block is lost while the index grows")
	}
	require.Len(t, a.space.segments.head, headLength)
	require.GreaterOrEqual(t, index.buckets.length, uint32(2*count))
	for i := range count {
		require.NoError(t, a.Free(Block{Addr: uintptr(i * 64), Size: 64}))
	}
}
