package checks_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestChecksCoverPoolsAndPackets(t *testing.T) {
	reports := make(chan error, 10)
	dev := leaktest.Device(t, devices.Host(), actors.WithChecks(func(err error) { reports <- err }))
	p := SpawnPool(t, dev, pool.Config{Size: 10, Keep: 1})
	b := Request(t, p)
	addr := Must(b.Addr()).In(t)
	*ByteAt(addr + 10) = 0
	Free(t, b)
	require.ErrorContains(t, Receive(t, reports), "write past the end")
	*ByteAt(addr) = 0
	require.NoError(t, TryAndFree(p))
	require.ErrorContains(t, Receive(t, reports), "write after Free")

	packet := Must(Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{})).In(t).TryReserve(1)).In(t)
	stale := Must(packet.Bytes()).In(t)
	_, released := packet.Release(), Here()
	stale[0] = 0
	require.NoError(t, dev.Close(Background))
	require.ErrorContains(t, Receive(t, reports), released)
	require.Empty(t, reports)
}

func TestChecksChangeNeitherWhatFitsNorTheFigures(t *testing.T) {
	for _, maker := range []DeviceMaker{OnHost, OnHeap} {
		devs := [2]*actors.Device{PlainDevice(t, maker.Open(t), actors.WithLimit(MiB)), leaktest.Device(t, maker.Open(t), actors.WithLimit(MiB))}
		random := rand.New(rand.NewPCG(1, 2))
		var held [][2]actors.Buffer
		for range 2000 {
			size := 1 + random.IntN(1<<random.IntN(20))
			plain, plainErr := devs[0].TryAlloc(size)
			guarded, guardedErr := devs[1].TryAlloc(size)
			require.Equal(t, plainErr == nil, guardedErr == nil)
			if plainErr == nil {
				held = append(held, [2]actors.Buffer{plain, guarded})
			} else {
				i := random.IntN(len(held))
				Free(t, held[i][:]...)
				held = append(held[:i], held[i+1:]...)
			}
			require.Equal(t, Stats(t, devs[0]), Stats(t, devs[1]))
		}
		for _, pair := range held {
			Free(t, pair[:]...)
		}
	}
}
