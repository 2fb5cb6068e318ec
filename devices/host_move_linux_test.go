package devices

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/testdata/platform"
)

// onEachKernel runs a test as on a kernel before 6.17, and as on a later one if this is one.
func onEachKernel(t *testing.T, test func(t *testing.T, h *host, region core.Block)) {
	defer func(was func() bool) { crossesSeams = was }(crossesSeams)
	for _, crosses := range slices.Compact([]bool{false, crossesSeams()}) {
		crossesSeams = func() bool { return crosses }
		h := Host().(*host)
		region, err := h.Reserve(1 << 30)
		require.NoError(t, err)
		test(t, h, region)
		require.NoError(t, h.Close())
		require.Zero(t, allSeams.Load())
	}
}

func filled(t *testing.T, h *host, b core.Block, mark byte) core.Block {
	require.NoError(t, h.Commit(b))
	copy(bytesOf(b), bytes.Repeat([]byte{mark}, b.Size))
	return b
}

func TestMovedPagesLeaveTheirPlaceAndKeepTheirAdvice(t *testing.T) {
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		from, to := filled(t, h, core.Block{Addr: region.Addr, Size: 1 << 20}, 7), core.Block{Addr: region.Addr + 64<<20, Size: 1 << 20}
		flags := flagsAt(t, from.Addr)
		// The holder has made a seam that we do not know of.
		require.NoError(t, unix.Madvise(bytesOf(from)[from.Size/2:], unix.MADV_RANDOM))
		moved, err := h.Move(to.Addr, from)
		require.NoError(t, err)
		if !moved {
			t.Skip("this kernel cannot move pages")
		}
		require.Equal(t, to.Size, bytes.Count(bytesOf(to), []byte{7}))
		require.Equal(t, from.Size, bytes.Count(bytesOf(from), []byte{0}))
		require.Equal(t, flags, flagsAt(t, to.Addr))
	})
}

func TestBothEndsOfAMoveAreZeroAfterADecommit(t *testing.T) {
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		from, to := core.Block{Addr: region.Addr, Size: leastMoved}, core.Block{Addr: region.Addr + 64<<20, Size: leastMoved}
		_, err := h.Move(to.Addr, filled(t, h, from, 7))
		require.NoError(t, err)
		for _, end := range []core.Block{from, to} {
			require.NoError(t, h.Decommit(filled(t, h, end, 9)))
			require.NoError(t, h.Commit(end))
			require.Equal(t, end.Size, bytes.Count(bytesOf(end), []byte{0}))
		}
	})
}

func TestChurnAtTheLimitKeepsEveryByteAndFewMappings(t *testing.T) {
	const limit = 32 << 20
	mappings := func() int {
		text, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		return bytes.Count(text, []byte("\n"))
	}
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		paged, err := core.NewPaged(h, region, h.page, limit)
		require.NoError(t, err)
		random, before, held := rand.New(rand.NewPCG(1, 2)), mappings(), 0
		var live []core.Block
		mark := func(b core.Block) byte { return byte(b.Addr>>6) | 1 }
		for range 1500 {
			size := (1 + random.IntN(1<<14)) * 64
			for held+size > limit*97/100 {
				i := random.IntN(len(live))
				b := live[i]
				require.Equal(t, b.Size, bytes.Count(bytesOf(b), []byte{mark(b)}))
				require.NoError(t, paged.Free(b))
				live, held = slices.Delete(live, i, i+1), held-b.Size
			}
			b, err := paged.Alloc(size)
			require.NoError(t, err)
			copy(bytesOf(b), bytes.Repeat([]byte{mark(b)}, b.Size))
			live, held = append(live, b), held+b.Size
		}
		require.LessOrEqual(t, mappings()-before, len(h.seams)+64, "some seams are not counted")

		for _, b := range live {
			require.NoError(t, paged.Free(b))
		}
		require.NoError(t, paged.Flush())
		require.LessOrEqual(t, len(h.seams), 2, "Flush has left seams")
		require.LessOrEqual(t, mappings()-before, 64)
	})
}

func TestNothingMovesPastTheBoundOnSeams(t *testing.T) {
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		allSeams.Add(mostSeams)
		defer allSeams.Add(-mostSeams)
		from := filled(t, h, core.Block{Addr: region.Addr, Size: 1 << 20}, 7)
		moved, err := h.Move(region.Addr+64<<20, from)
		require.NoError(t, err)
		require.False(t, moved)
		require.Zero(t, bytesOf(from)[0])
	})
}

// Some kernels unlock the whole of a mapping that pages leave.
func TestLockedPagesStayLocked(t *testing.T) {
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		both := filled(t, h, core.Block{Addr: region.Addr, Size: 2 * leastMoved}, 7)
		if err := unix.Mlock(bytesOf(both)); err != nil {
			t.Skip(err)
		}
		moved, err := h.Move(region.Addr+64<<20, core.Block{Addr: both.Addr, Size: leastMoved})
		require.NoError(t, err)
		require.False(t, moved)
		require.Contains(t, flagsAt(t, both.Addr+leastMoved), "lo", "the neighbour that is still in use")
	})
}

func TestMendingKeepsALock(t *testing.T) {
	platform.SkipUnderQEMU(t, "there is no mlock2")
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		both := withSeams(t, h, region, 64<<20)
		if err := unix.Mlock(bytesOf(both)); err != nil { // as mlockall does, without MCL_FUTURE
			t.Skip(err)
		}
		require.NoError(t, h.Decommit(both))
		require.NoError(t, h.Commit(both))
		require.Contains(t, flagsAt(t, both.Addr), "lo")
	})
}

// withSeams gives bare pages with three seams.
func withSeams(t *testing.T, h *host, region core.Block, offset uintptr) core.Block {
	both := core.Block{Addr: region.Addr + offset, Size: 2 * leastMoved}
	for _, to := range []uintptr{both.Addr, both.Addr + leastMoved} {
		moved, err := h.Move(to, filled(t, h, core.Block{Addr: region.Addr, Size: leastMoved}, 7))
		require.NoError(t, err)
		if !moved {
			t.Skip("this kernel cannot move pages")
		}
	}
	require.NoError(t, h.Decommit(both))
	return both
}

func TestMendingAHoleMakesNoMoreOfItWritable(t *testing.T) {
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		withSeams(t, h, region, 64<<20)
		withSeams(t, h, region, uintptr(region.Size-2*leastMoved))
		h.Mend(region)
		require.Len(t, h.seams, 4)
		require.NotContains(t, flagsAt(t, region.Addr+128<<20), "wr")
	})
}

func TestARefusedMappingLeavesTheOldOnesInUse(t *testing.T) {
	defer func(was func(core.Block) error) { mapOver = was }(mapOver)
	mapOver = func(core.Block) error { return unix.ENOMEM }
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		bare := withSeams(t, h, region, 64<<20)
		bytesOf(bare)[0] = 7 // as a move does that fails halfway
		h.mapAfresh(bare)
		require.NoError(t, h.Commit(bare))
		require.Equal(t, bare.Size, bytes.Count(bytesOf(bare), []byte{0}))
	})
}

func TestAddressesThatTheKernelHasTakenAreNeitherLentNorUnmapped(t *testing.T) {
	realMapOver := mapOver
	defer func() { mapOver = realMapOver }()
	mapOver = func(b core.Block) error {
		require.NoError(t, releasePages(b))
		return unix.ENOMEM
	}
	onEachKernel(t, func(t *testing.T, h *host, region core.Block) {
		bare := withSeams(t, h, region, 64<<20)
		require.ErrorIs(t, h.Commit(bare), core.ErrDevice)
		require.NoError(t, realMapOver(bare)) // now they are somebody else's
		bytesOf(bare)[0] = 9
		require.ErrorIs(t, h.Commit(bare), core.ErrDevice)
		require.NoError(t, h.Release(region))
		require.EqualValues(t, 9, bytesOf(bare)[0])
		require.NoError(t, releasePages(bare))
	})
}
