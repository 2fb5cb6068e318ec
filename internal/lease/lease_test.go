//go:build !interleave

package lease

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/testdata/interleave"
)

func TestLeasesPassTheirModelCheckAndBrokenOnesFail(t *testing.T) {
	files := []string{"table.go", "credit.go", "lessor.go", "roster.go", "hits.go"}
	out, passed := interleave.Rerun(t, files, "", "")
	require.True(t, passed, out)
	t.Log(out)
	// Here the actor reads the word before it marks the lease as recalled.
	out, _ = interleave.Rerun(t, files, "word := l.word.Swap(0)", "word := l.word.Load(); l.word.Store(0)")
	require.Contains(t, out, "the books hold")
	out, _ = interleave.Rerun(t, files, "&& e.word.Load() == word", "")
	require.Contains(t, out, "got another block")
}

func TestEachSizeHasTheLeastClassThatHoldsIt(t *testing.T) {
	lastClass, lastSize := classOf(1)
	for size := 2; size <= mostSize; size++ {
		class, blockSize := classOf(size)
		if size > lastSize {
			require.True(t, class == lastClass+1 && blockSize >= size && blockSize <= size*5/4, size)
			lastClass, lastSize = class, blockSize
		} else if class != lastClass || blockSize != lastSize {
			t.Fatal(size)
		}
	}
	require.Equal(t, classes-1, lastClass)
}

func TestALeaseEndsBeforeItsGenerationsDo(t *testing.T) {
	b, table := new(books), new(Table)
	lessor := Lessor{Table: table, Books: b, PoolSize: 1}
	table.Free(lessor.Lend(1, 0))
	l := table.leaseOf(1) // not by Take, whose hint may be lost at any time
	l.word.Store((math.MaxUint32 - 3) << 32)
	require.True(t, table.Free(l.take(0)))
	require.Zero(t, l.take(0))
}
