package core

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPageSetAgreesWithOneFlagForEachPage(t *testing.T) {
	const sheets = 6
	// Mistakes lie at the edges of words and of sheets, so most pages are drawn near one.
	page := rapid.Custom(func(t *rapid.T) int {
		edge := rapid.IntRange(0, sheets).Draw(t, "sheet") * sheetPages
		offset := rapid.SampledFrom([]int{-65, -64, -1, 0, 0, 1, 63, 64, 1000}).Draw(t, "offset")
		return min(max(edge+offset, 0), sheets*sheetPages)
	})
	rapid.Check(t, func(t *rapid.T) {
		var set pageSet
		flags := make([]bool, sheets*sheetPages)
		for range 40 {
			s, member := span{page.Draw(t, "lo"), page.Draw(t, "hi")}, rapid.Bool().Draw(t, "member")
			first, after, missing := s.hi, s.lo, 0
			for i := s.lo; i < s.hi; i++ {
				if flags[i] == member {
					first, after = min(first, i), i+1
				}
				if !flags[i] {
					missing++
				}
			}
			require.Equal(t, []int{first, after, missing}, []int{set.first(s, member), set.after(s, member), set.missing(s)})

			run := set.firstRun(s, member)
			switch {
			case run.len() == 0:
			case member:
				set.remove(run)
			default:
				set.add(run)
			}
			for i := run.lo; i < run.hi; i++ {
				flags[i] = !member
			}
			require.Equal(t, slices.Index(append(flags, false), false), set.solid)
			for _, sh := range set.sheets {
				require.NotZero(t, *sh.words, "an empty sheet is kept")
			}
		}
	})
}

// A scan that read a word for every 64 addresses would not end.
func TestAddressesThatAreSetAsideCostNoMemoryAndNoScan(t *testing.T) {
	a, err := NewPaged(quietPager{}, Block{Addr: 1 << 20, Size: 1 << 62}, 4096, 1<<30)
	require.NoError(t, err)
	var blocks []Block
	for range 200 {
		b, err := a.controls().AllocGrowable(64, 1<<54, 1)
		require.NoError(t, err)
		blocks = append(blocks, b)
	}
	committed := &a.regions[0].committed
	require.Len(t, committed.sheets, len(blocks))
	require.Len(t, slices.Collect(a.Committed()), len(blocks))
	require.Equal(t, 1<<50-len(blocks), committed.missing(span{0, 1 << 50}))

	for _, b := range blocks {
		require.NoError(t, a.Free(b))
	}
	require.NoError(t, a.Flush())
	require.Empty(t, committed.sheets)
}

// quietPager does nothing, so that a test can have any number of addresses.
type quietPager struct{}

func (quietPager) Commit(Block) error   { return nil }
func (quietPager) Decommit(Block) error { return nil }

// BenchmarkWarmPaged allocates on cached pages: with no bare page below them, with one, and above 200 ranges that are set aside.
func BenchmarkWarmPaged(b *testing.B) {
	for _, below := range []struct {
		name         string
		blocks, most int
	}{{"solid", 0, 0}, {"gap", 1, 8 << 10}, {"aside", 200, 16 << 30}} {
		b.Run(below.name, func(b *testing.B) {
			a, _ := NewPaged(quietPager{}, Block{Addr: 1 << 20, Size: 1 << 50}, 4096, 1<<30)
			for range below.blocks {
				_, _ = a.controls().AllocGrowable(64, below.most, 1)
			}
			for b.Loop() {
				block, err := a.Alloc(64 << 10)
				if err != nil || a.Free(block) != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
