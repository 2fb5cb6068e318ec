package pool_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestTheEndOfAWorkMakesIdleOnlyItsOwnBusyBuffers(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		s, p := NewStream(t, dev), SpawnPool(t, dev, pool.Config{Size: KiB, Keep: 4})
		all := Must(p.RequestAll(Background, 4)).In(t)
		endFirst, endSecond := Stall(t, s, all[:3]...), Stall(t, s, all[3])
		Free(t, all...)
		Free(t, Must(p.RequestAll(Background, 4, actors.OnStream(s))).In(t)...)
		Free(t, Request(t, p, actors.OnStream(s)))
		require.Zero(t, poolStats(t, p).Idle)
		endFirst()
		Pass(time.Second)
		require.Equal(t, 3, poolStats(t, p).Idle)
		endSecond()
		Pass(time.Second)
		require.Equal(t, 4, poolStats(t, p).Idle)
	})
}

// Each buffer is busy with a work of its own. Run it with -benchtime 100000x.
func BenchmarkEndOfWorkAmongBusyBuffers(b *testing.B) {
	dev := PlainDevice(b, devices.Sim(GiB))
	s, p := NewStream(b, dev), SpawnPool(b, dev, pool.Config{Size: 256, Keep: b.N})
	release := Stall(b, s)
	for range b.N {
		buffer := Request(b, p)
		require.NoError(b, s.Run(Nothing, buffer))
		Free(b, buffer)
	}
	Free(b, Request(b, p, actors.OnStream(s))) // the pool now learns of them all
	b.ResetTimer()
	release()
	Finish(b, s)
}
