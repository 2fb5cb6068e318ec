package pool_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func poolStats(t testing.TB, p *pool.Pool) pool.Stats {
	t.Helper()
	return Must(p.Stats(Background)).In(t)
}

func TestPoolSurgesToMaxAndShrinksToKeep(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		p := SpawnPool(t, dev, pool.Config{Size: 1000, Keep: 1, Max: 3, Alignment: 4096, Name: "frames"})
		require.EqualValues(t, 1000, Stats(t, dev).Allocated)
		held := []actors.Buffer{Request(t, p), Request(t, p), Request(t, p, actors.AlignedTo(4096))}
		require.ErrorContains(t, ErrorOf(p.TryRequest()), "pool frames has lent 3 of at most 3 buffers of 1000 bytes")
		require.ErrorIs(t, ErrorOf(p.TryRequest(actors.AlignedTo(8192))), core.ErrInvalid)
		require.Equal(t, pool.Stats{InUse: 3}, poolStats(t, p))
		require.Len(t, Must(dev.Live(Background)).In(t), 3)
		for _, b := range held {
			require.Zero(t, Must(b.Addr()).In(t)%4096)
		}
		Free(t, held...)
		require.EqualValues(t, 1000, Stats(t, dev).Allocated)
		require.Equal(t, pool.Stats{Idle: 1}, poolStats(t, p))
		require.Empty(t, Must(dev.Live(Background)).In(t))
		require.NoError(t, p.Close(Background))
		require.Zero(t, Stats(t, dev).Allocated)
	})
}

func TestPoolBuffersAreOrdinaryBuffers(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		p, owner := SpawnPool(t, dev, pool.Config{Size: 100, Keep: 1}), NewProbe(dev.System())
		b, plain := Request(t, p), Alloc(t, dev, 100)
		Write(t, plain, Pattern(1, 100))
		require.NoError(t, actors.Copy(Background, b, plain))
		part := Must(Must(b.Slice(10, 20)).In(t).Retain()).In(t)
		Free(t, plain, Must(dev.Buffer(b.Handle())).In(t))
		require.ErrorIs(t, ErrorOf(p.TryRequest()), core.ErrOutOfMemory)
		require.Equal(t, Pattern(1, 100)[10:30], Contents(t, Must(part.Give(owner.Pid)).In(t)))

		owner.Stop(t)
		b = Must(p.Request(Background, actors.Zeroed())).In(t)
		require.Equal(t, 100, bytes.Count(Contents(t, b), []byte{0}))
		Free(t, b)
		RequireUnusable(t, b, core.ErrFreed)
	})
}

func TestPoolTakesMessages(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	p, asker := SpawnPool(t, dev, pool.Config{Size: 3, Max: 1}), NewProbe(dev.System())
	h := Ask[*messages.Allocated](t, asker, p.PID(), &messages.Request{Id: 1}).Handle
	Refused(t, asker, p.PID(), &messages.Request{}, core.ErrOutOfMemory)
	Refused(t, asker, p.PID(), &messages.Alloc{Size: 3}, core.ErrInvalid)
	Refused(t, asker, dev.PID(), &messages.Free{Handle: h}, core.ErrFreed)
	Ask[*messages.Done](t, asker, p.PID(), &messages.Write{Handle: h, Data: []byte("abc")})

	asker.Send(p.PID(), &messages.Request{Id: 2, Wait: Forever, Zeroed: true})
	require.EqualValues(t, 1, Ask[*messages.Stats](t, asker, p.PID(), &messages.GetStats{}).GetPool().Waiters)
	dev.System().Root.Send(p.PID(), &messages.Free{Handle: h})
	h = Expect[*messages.Allocated](t, asker, 2).Handle
	require.Equal(t, make([]byte, 3), Ask[*messages.Data](t, asker, p.PID(), &messages.Read{Handle: h, Size: 3}).Data)

	asker.Send(p.PID(), &messages.Close{Id: 3})
	Ask[*messages.Done](t, asker, p.PID(), &messages.Free{Id: 4, Handle: h})
	Expect[*messages.Done](t, asker, 3)
}

func TestBadPoolConfigChangesNothing(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(4*MiB), actors.WithName("taken"))
	for cfg, want := range map[pool.Config]error{
		{Keep: 1}:                          core.ErrInvalid,
		{Size: 1}:                          core.ErrInvalid,
		{Size: 1, Keep: 2, Max: 1}:         core.ErrInvalid,
		{Size: 1, Keep: -1, Max: 1}:        core.ErrInvalid,
		{Size: 1, Keep: 1, Alignment: 48}:  core.ErrInvalid,
		{Size: 1, Keep: 1, MaxWaiters: -1}: core.ErrInvalid,
		{Size: 1, Keep: 1, Name: "taken"}:  core.ErrInvalid,
		{Size: 4, Max: math.MaxInt / 2}:    core.ErrInvalid,
		{Size: math.MaxInt, Max: 1}:        core.ErrTooLarge,
		{Size: MiB, Keep: 5}:               core.ErrTooLarge,
		{Size: 1, Keep: MiB}:               core.ErrTooLarge,
	} {
		require.ErrorIs(t, ErrorOf(pool.Spawn(Background, dev, cfg)), want, "%+v", cfg)
		require.Zero(t, Stats(t, dev).Allocated)
	}
	require.NoError(t, dev.Close(Background))
	require.ErrorIs(t, ErrorOf(pool.Spawn(Background, dev, pool.Config{Size: 1, Max: 1})), core.ErrClosed)
}

func TestKeepIsAllOrNothingAndTwoSpawnsDoNotDeadlock(t *testing.T) {
	OnFakeClock(t, 6*MiB, func(t *testing.T, dev *actors.Device) {
		held := []actors.Buffer{Alloc(t, dev, 2*MiB), Alloc(t, dev, 2*MiB)}
		config := pool.Config{Size: 2 * MiB, Keep: 3}
		ctx, cancel := context.WithTimeout(Background, time.Second)
		defer cancel()
		err := ErrorOf(pool.Spawn(ctx, dev, config))
		require.ErrorIs(t, err, core.ErrOutOfMemory)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 2, Stats(t, dev).Buffers)

		spawnAndClose := func() error { return SpawnPool(t, dev, config).Close(Background) }
		first, second := Async(spawnAndClose), Async(spawnAndClose)
		Pass(time.Second)
		Free(t, held...)
		require.NoError(t, errors.Join(Receive(t, first), Receive(t, second)))
	})
}

func TestPoolStillLendsMaxAfterCancelsAtTheGrant(t *testing.T) {
	for keep := range 2 {
		p := SpawnPool(t, leaktest.Device(t, devices.Sim(GiB)), pool.Config{Size: 1, Keep: keep, Max: 1})
		RaceCancelAgainstGrant(t,
			func(ctx context.Context) (actors.Buffer, error) { return p.Request(ctx) },
			func(ctx context.Context) *actors.Future { return p.RequestFuture(ctx) })
		require.NoError(t, TryAndFree(p))
	}
}

func TestWaiterTakesAReturnedBufferOrAGrantWhicheverComesFirst(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		p := SpawnPool(t, dev, pool.Config{Size: 2 * MiB, Keep: 1, Max: 2, MaxWaiters: 1})
		lent, other := Request(t, p), Alloc(t, dev, 2*MiB)
		require.ErrorContains(t, ErrorOf(p.TryRequest()), "cannot grow")

		f := p.RequestFuture(Background)
		synctest.Wait()
		require.Equal(t, 1, Stats(t, dev).Waiters)
		require.ErrorIs(t, ErrorOf(p.Request(Background)), core.ErrOutOfMemory)
		Free(t, lent)
		lent = Granted(t, f)
		synctest.Wait()
		require.Zero(t, Stats(t, dev).Waiters)

		f = p.RequestFuture(Background)
		Free(t, other)
		Free(t, Must(f.Result()).In(t), lent)
		require.Equal(t, 1, Stats(t, dev).Buffers)
	})
}

func TestCloseAtEveryStepOfGrowth(t *testing.T) {
	for _, step := range []string{"asked", "parked", "in the driver", "granted", "lent"} {
		for _, closing := range []string{"pool", "device", "both"} {
			t.Run(step+"/"+closing, func(t *testing.T) {
				driver := NewBarrier("Commit")
				driver.Armed.Store(false)
				dev := leaktest.Device(t, HookPager(devices.Sim(2*MiB), driver.Hook))
				p := SpawnPool(t, dev, pool.Config{Size: 2 * MiB, Max: 1})
				var blocker actors.Buffer
				if step == "parked" || step == "granted" {
					blocker = Alloc(t, dev, 1)
				}
				driver.Armed.Store(step == "in the driver")
				f := p.RequestFuture(Background)
				switch step {
				case "parked":
					AwaitWaiters(t, dev, 1)
				case "in the driver":
					Receive(t, driver.Reached)
				case "granted":
					AwaitWaiters(t, dev, 1)
					Free(t, blocker)
				case "lent":
					Receive(t, f.Done())
				}

				closer, count := NewProbe(dev.System()), 0
				if closing != "device" {
					closer.Send(p.PID(), &messages.Close{Id: 1})
					count++
				}
				if closing != "pool" {
					closer.Send(dev.PID(), &messages.Close{Id: 2})
					count++
				}
				driver.Open()
				if b, err := f.Result(); err == nil {
					Free(t, b)
				} else {
					require.ErrorIs(t, err, core.ErrClosed)
				}
				if step == "parked" {
					Free(t, blocker)
				}
				Collect(t, closer, count)
				require.ErrorIs(t, ErrorOf(p.TryRequest()), core.ErrClosed)
				require.Zero(t, poolStats(t, p))
				require.NoError(t, dev.Flush(Background))
				require.Zero(t, Stats(t, dev).Reserved)
			})
		}
	}
}

func TestFailedGrowthFailsOneRequest(t *testing.T) {
	failures := make(chan error, 2)
	dev := leaktest.Device(t, HookPager(devices.Sim(GiB), func(string) (err error) {
		select {
		case err = <-failures:
		default:
		}
		return err
	}))
	p := SpawnPool(t, dev, pool.Config{Size: 1, Max: 1})
	failures <- ErrInjected
	failures <- ErrInjected
	require.ErrorIs(t, ErrorOf(p.Request(Background)), core.ErrDevice)
	require.ErrorIs(t, ErrorOf(p.TryRequest()), core.ErrDevice)
	require.NoError(t, TryAndFree(p))
}

func TestDeviceCloseNamesLentBuffersAndUnreadPackets(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	p, q := SpawnPool(t, dev, pool.Config{Size: 7, Keep: 5}), Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{})).In(t)
	lent := Request(t, p, actors.Tagged("lent"))
	require.NoError(t, Must(q.TryReserve(1)).In(t).Commit(1))

	for closer, want := range map[interface{ Close(context.Context) error }][]string{
		p: {"lent"}, q: {"unread packet"}, dev: {"lent", "unread packet"},
	} {
		var leaked *actors.LeakError
		require.ErrorAs(t, closer.Close(Ended()), &leaked)
		require.Len(t, leaked.Leaks, len(want))
		for i, leak := range leaked.Leaks {
			require.Equal(t, want[i], leak.Tag)
			require.Contains(t, leak.Stack, t.Name())
		}
	}
	Free(t, lent)
	require.NoError(t, Must(q.Next(Background)).In(t).MarkRead())
	require.NoError(t, dev.Close(Background))
}

func TestHundredThousandFuturesHoldNoGoroutineAndAreServedInOrder(t *testing.T) {
	const count = 100_000
	p := SpawnPool(t, PlainDevice(t, devices.Sim(2*MiB)), pool.Config{Size: 2 * MiB, Keep: 1, Max: count})
	held := Request(t, p)
	ctx, cancel := context.WithCancel(Background)
	defer cancel()
	before := runtime.NumGoroutine()
	futures := make([]*actors.Future, count)
	for i := range futures {
		futures[i] = p.RequestFuture(ctx)
	}
	require.Less(t, runtime.NumGoroutine(), before+20)
	for i := count - 2; i >= 0; i -= 2 {
		futures[i].Cancel()
	}
	require.Equal(t, count/2, poolStats(t, p).Waiters)
	for i := 1; i < count; i += 2 {
		Free(t, held)
		held = Granted(t, futures[i])
	}
	Free(t, held)
}

func TestTwoPoolsShareANearlyFullDevice(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(16*MiB))
	ballast := Alloc(t, dev, 10*MiB)
	var group sync.WaitGroup
	for _, size := range []int{2 * MiB, 4 * MiB} {
		p := SpawnPool(t, dev, pool.Config{Size: size, Max: 8})
		for range 8 {
			group.Go(func() {
				for range 100 {
					b, err := p.Request(Background)
					runtime.Gosched()
					assert.NoError(t, errors.Join(err, b.Free()))
				}
			})
		}
	}
	group.Wait()
	require.LessOrEqual(t, Stats(t, dev).PeakReserved, int64(16*MiB))
	Free(t, ballast)
}

func TestWrongStepsWithAPacketChangeNothing(t *testing.T) {
	q := SpawnQueue(t, 1, 8)
	unchanged := func(want error, steps ...func() error) {
		t.Helper()
		before := Must(q.Stats(Background)).In(t)
		for i, step := range steps {
			require.ErrorIs(t, step(), want, "step %d", i)
		}
		require.Equal(t, before, Must(q.Stats(Background)).In(t))
	}
	commit := func(p pool.Packet, n int) func() error { return func() error { return p.Commit(n) } }
	bytesOf := func(p pool.Packet) func() error { return func() error { return ErrorOf(p.Bytes()) } }

	written := Must(q.TryReserve(4)).In(t)
	unchanged(core.ErrInvalid, written.MarkRead, commit(written, -1), pool.Packet{}.Release, bytesOf(pool.Packet{}))
	unchanged(core.ErrTooLarge, commit(written, 5))
	require.NoError(t, written.Commit(0))
	unchanged(core.ErrInvalid, commit(written, 1), bytesOf(written), written.MarkRead)
	unchanged(nil, written.Release)

	read := Must(q.TryNext()).In(t)
	require.Empty(t, Must(read.Bytes()).In(t))
	unchanged(core.ErrInvalid, commit(read, 0), read.Release, written.MarkRead)
	require.NoError(t, read.MarkRead())

	successor := Must(q.TryReserve(0)).In(t)
	unchanged(core.ErrFreed, read.MarkRead, bytesOf(read), read.Release, commit(written, 0), bytesOf(written))
	unchanged(nil, written.Release)
	require.NoError(t, successor.Release())
	unchanged(core.ErrFreed, successor.Release, commit(successor, 0))
}

func TestClosingQueueDropsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := SpawnQueue(t, 2, 8)
		ctx, cancel := context.WithTimeout(Background, time.Second)
		defer cancel()
		err := ErrorOf(q.Next(ctx))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, core.ErrOutOfMemory)

		packets := Reserve(t, q, 1, 2, 3)
		closed := Async(func() error { return q.Close(Background) })
		var sizes []int
		reader := Async(func() error {
			for {
				p, err := q.Next(Background)
				if err != nil {
					return err
				}
				sizes = append(sizes, p.Size())
				assert.NoError(t, p.MarkRead())
			}
		})
		synctest.Wait()
		require.ErrorIs(t, ErrorOf(q.TryReserve(1)), core.ErrClosed)
		require.ErrorIs(t, ErrorOf(q.TryNext()), pool.ErrEmpty)
		require.NoError(t, errors.Join(packets[2].Commit(3), packets[0].Commit(1)))
		synctest.Wait()
		require.False(t, IsDone(closed) || IsDone(reader))

		require.NoError(t, packets[1].Release())
		require.ErrorIs(t, Receive(t, reader), core.ErrClosed)
		require.NoError(t, Receive(t, closed))
		require.Equal(t, []int{3, 1}, sizes)
	})
}

func TestWarmPoolAndQueueMakeNoHeapAllocation(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	p, q := SpawnPool(t, dev, pool.Config{Size: 64, Keep: 1}), Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{})).In(t)
	var err error
	RequireNoHeapAllocation(t, func() { err = cmp.Or(err, TryAndFree(p), PacketCycle(q)) })
	require.NoError(t, err)
}
