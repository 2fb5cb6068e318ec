package shell_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestADeviceOutlivesTheBubblesThatUseIt(t *testing.T) {
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(4*MiB))
	use := func(t *testing.T) {
		held := Alloc(t, dev, 2*MiB)
		large := dev.AllocFuture(Background, 3*MiB)
		Free(t, Must(dev.Alloc(Background, MiB)).In(t), held) // after a drain, which takes a timer
		Free(t, Must(large.Result()).In(t))
	}
	synctest.Test(t, use)
	synctest.Test(t, use)
	use(t)
}

func TestAReportOfMisuseMayFlushAndClose(t *testing.T) {
	var dev *actors.Device
	done := make(chan error, 1)
	dev = PlainDevice(t, devices.Host(), actors.WithChecks(func(error) { done <- errors.Join(dev.Flush(Background), dev.Close(Background)) }))
	b := Alloc(t, dev, 10)
	*ByteAt(Must(b.Addr()).In(t) + 10) = 0
	Free(t, b)
	require.NoError(t, Receive(t, done))
}

func TestLongEndingsAndListingsMissNothing(t *testing.T) {
	const many = 7000 // several turns' worth
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(many*64+4*KiB))
	owner, share := NewProbe(dev.System()), Share(t, dev, "", 0, 0)
	var waiters []*actors.Future
	for i := range many {
		Alloc(t, dev, 64, actors.OwnedBy(owner.Pid), actors.Tagged(strconv.Itoa(i)))
		if i == many/2 {
			Alloc(t, dev, KiB, actors.OwnedBy(owner.Pid), actors.Tagged("hog"))
		}
	}
	for range many {
		waiters = append(waiters, share.AllocFuture(Background, 100*KiB))
	}
	require.ErrorContains(t, ErrorOf(dev.TryAlloc(100*KiB)), `largest tags: "hog"`)
	require.Len(t, Must(dev.Live(Background)).In(t), many+1)
	require.Len(t, Must(share.Waiting(Background)).In(t), many)
	require.NoError(t, share.Close(Background))
	for _, w := range waiters {
		require.ErrorIs(t, ErrorOf(w.Result()), core.ErrClosed)
	}
	owner.Stop(t)
	AwaitEmpty(t, dev)
}
