package arrowmem_test

import (
	"context"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/arrowmem"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// leaveToTheCollector does what Arrow does with a bloom filter.
func leaveToTheCollector(mem *arrowmem.Allocator, size int) {
	runtime.AddCleanup(new([64]byte), mem.Free, mem.Allocate(size))
}

func TestBuffersThatOnlyACleanupFreesHoldNobodyUp(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	ctx, cancel := context.WithTimeout(Background, 20*time.Second)
	defer cancel()
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(8*MiB))
	claim := Claim(t, dev, 4*MiB)
	mem := Must(arrowmem.NewWaiting(ctx, claim)).In(t)

	for range 4 { // together they pass the claim's most
		leaveToTheCollector(mem, 3*MiB)
	}
	Free(t, Must(dev.Alloc(ctx, 8*MiB)).In(t))
	leaveToTheCollector(mem, MiB)
	require.NoError(t, claim.Close(ctx))
}

func TestBuffersThatOnlyACleanupFreesHoldUpNoLowerLimit(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	ctx, cancel := context.WithTimeout(Background, 20*time.Second)
	defer cancel()
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(8*MiB))

	leaveToTheCollector(Must(arrowmem.New(dev)).In(t), 4*MiB)
	require.NoError(t, dev.SetLimit(ctx, MiB))
}
