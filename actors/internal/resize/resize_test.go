package resize_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func resized(t *testing.T, b actors.Buffer, size int) actors.Buffer {
	t.Helper()
	next := Must(b.Resize(Background, size)).In(t)
	require.Equal(t, size, next.Size())
	require.True(t, b.Size() == 0 || errors.Is(b.Free(), core.ErrFreed))
	return next
}

func TestResizeKeepsTheBytesAndZeroesNewOnes(t *testing.T) {
	OnEachSpawned(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		far := Must(actors.Connect(Background, dev.System(), dev.PID())).In(t)
		defer far.Close(Background)
		for _, via := range []*actors.Device{dev, far} {
			for _, opt := range []actors.AllocOption{{}, actors.Growable(4 * MiB), actors.AlignedTo(4096)} {
				claim := Claim(t, via, 7*MiB)
				b, want := Alloc(t, claim, 0, actors.Zeroed(), opt), []byte{}
				for i, size := range []int{100, 5000, 64, 3 * MiB, MiB + 1, 0, 70} {
					neighbour := Alloc(t, dev, 10)
					b, want = resized(t, b, size), append(want, make([]byte, size)...)[:size]
					require.True(t, bytes.Equal(want, Contents(t, b)), "at %d", size)
					require.EqualValues(t, size, Stats(t, claim).Allocated)
					want = Pattern(uint64(i), size)
					Write(t, b, want)
					Free(t, neighbour)
				}
				Free(t, b)
			}
		}
	})
}

func TestOneGrowableBufferReachesTheLimitWithoutMoving(t *testing.T) {
	OnEach(t, []DeviceMaker{OnHost, OnSim, OnFake}, func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d, actors.WithLimit(64*MiB))
		b := Alloc(t, dev, 1, actors.Growable(GiB))
		first := Must(b.Addr()).In(t)
		for size := 2; size <= 64*MiB; size *= 2 {
			other := Alloc(t, dev, MiB)
			Free(t, other)
			b = resized(t, b, size)
			require.Equal(t, first, Must(b.Addr()).In(t))
		}
		require.EqualValues(t, 64*MiB, Stats(t, dev).PeakAllocated)
		b = resized(t, b, 2*MiB)
		Free(t, Alloc(t, dev, 62*MiB), b)
	})
}

func TestARefusedResizeLeavesTheBufferAsItWas(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		pooled := Request(t, SpawnPool(t, dev, pool.Config{Size: MiB, Keep: 1}))
		b, shared := Alloc(t, dev, 7*MiB), Alloc(t, dev, 2*MiB)
		second := Must(shared.Retain()).In(t)
		ctx, cancel := context.WithTimeout(Background, time.Second)
		defer cancel()
		for _, c := range []struct {
			b    actors.Buffer
			size int
			want error
		}{
			{b, -1, core.ErrInvalid}, {Must(b.Slice(0, 5)).In(t), 1, core.ErrInvalid}, {shared, 1, core.ErrInvalid}, {pooled, 1, core.ErrInvalid},
			{actors.Buffer{}, 1, core.ErrInvalid}, {b, 17 * MiB, core.ErrTooLarge}, {b, 10 * MiB, core.ErrTooLarge}, {b, 8 * MiB, context.DeadlineExceeded},
		} {
			same, err := c.b.Resize(ctx, c.size)
			require.ErrorIs(t, err, c.want)
			require.Equal(t, c.b, same)
		}
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(2, actors.Growable(1))), core.ErrInvalid)
		require.EqualValues(t, 10*MiB, Stats(t, dev).Allocated)
		Free(t, b, shared, second, pooled)
	})
}

func TestQueuedWorkKeepsTheTailAndHoldsUpAMove(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		data, s := Pattern(1, 2*MiB), NewStream(t, dev)
		src, b, neighbour := Alloc(t, dev, 2*MiB), Alloc(t, dev, 4*MiB), Alloc(t, dev, 2*MiB)
		Write(t, src, data)
		require.NoError(t, s.Run(Nothing, b))
		b = resized(t, b, 2*MiB)
		require.EqualValues(t, 8*MiB, Stats(t, dev).Allocated)
		Finish(t, s)
		require.EqualValues(t, 6*MiB, Stats(t, dev).Allocated)

		require.NoError(t, s.Copy(b, src))
		b = resized(t, b, 6*MiB)
		require.True(t, bytes.Equal(data, Contents(t, b)[:2*MiB]))
		require.NoError(t, s.Run(Nothing, b))
		Free(t, src, resized(t, b, 1), neighbour)
	})
}

func TestAResizedBufferKeepsItsOwnerAndTagAndIsLogged(t *testing.T) {
	var log bytes.Buffer
	dev := leaktest.Device(t, devices.Sim(16*MiB), actors.WithLog(&log))
	owner := NewProbe(dev.System())
	b := Must(dev.Lazy(5, actors.OwnedBy(owner.Pid), actors.Tagged("body"))).In(t)
	b = resized(t, b, 10)
	Write(t, b, []byte{1})
	b = resized(t, b, 1000)
	Alloc(t, dev, 1, actors.OwnedBy(owner.Pid))
	grant := Ask[*messages.Allocated](t, owner, dev.PID(), &messages.Resize{Id: 1, Handle: b.Handle(), Size: 5000})
	require.ErrorContains(t, ErrorOf(dev.TryAlloc(16*MiB)), `"body" 5000`)
	owner.Send(dev.PID(), &messages.Resize{Id: 2, Handle: grant.Handle, Size: 16 * MiB, Wait: Forever}, &messages.Cancel{Id: 2})
	require.ErrorIs(t, Expect[*messages.Failed](t, owner, 2), context.Canceled)
	owner.Stop(t)
	require.NoError(t, dev.Close(Background))
	require.Regexp(t, `,allocate,.*,10,.*\n.*,free,.*,10,.*\n.*,allocate,.*,1000,`, log.String())
}

func TestChecksFollowAResize(t *testing.T) {
	misuses := make(chan error, 10)
	dev := leaktest.Device(t, devices.Host(), actors.WithChecks(func(err error) { misuses <- err }))
	b := resized(t, Alloc(t, dev, 1000), 100)
	*ByteAt(Must(b.Addr()).In(t) + 100) = 0
	Free(t, resized(t, b, 2000))
	require.ErrorContains(t, Receive(t, misuses), "write past the end, at offset 100")
}

func TestABufferGrowsWithItsPriority(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		b, held := Alloc(t, dev, 2*MiB, actors.Growable(4*MiB), actors.Priority(9)), Alloc(t, dev, 2*MiB)
		defer dev.AllocFuture(Background, 2*MiB, actors.Priority(5)).Cancel()
		grown := Async(func() (err error) {
			b, err = b.Resize(t.Context(), 4*MiB)
			return err
		})
		Pass(time.Second)
		Free(t, held)
		require.NoError(t, Receive(t, grown))
		Free(t, b)
	})
}
