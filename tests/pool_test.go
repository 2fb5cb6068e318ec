package tests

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
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func spawnPool(t testing.TB, dev *actors.Device, cfg pool.Config) *pool.Pool {
	t.Helper()
	return must(pool.Spawn(background, dev, cfg)).in(t)
}

func request(t testing.TB, p *pool.Pool, opts ...actors.AllocOption) actors.Buffer {
	t.Helper()
	return must(p.TryRequest(opts...)).in(t)
}

func tryAndFree(p *pool.Pool) error {
	b, err := p.TryRequest()
	if err != nil {
		return err
	}
	return b.Free()
}

func poolStats(t testing.TB, p *pool.Pool) pool.Stats {
	t.Helper()
	return must(p.Stats(background)).in(t)
}

func TestPoolSurgesToMaxAndShrinksToKeep(t *testing.T) {
	onEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		p := spawnPool(t, dev, pool.Config{Size: 1000, Keep: 1, Max: 3, Alignment: 4096, Name: "frames"})
		require.EqualValues(t, 1000, stats(t, dev).Allocated)
		held := []actors.Buffer{request(t, p), request(t, p), request(t, p, actors.AlignedTo(4096))}
		require.ErrorContains(t, errorOf(p.TryRequest()), "pool frames has lent 3 of at most 3 buffers of 1000 bytes")
		require.ErrorIs(t, errorOf(p.TryRequest(actors.AlignedTo(8192))), core.ErrInvalid)
		require.Equal(t, pool.Stats{InUse: 3}, poolStats(t, p))
		require.Len(t, must(dev.Live(background)).in(t), 3)
		for _, b := range held {
			require.Zero(t, must(b.Addr()).in(t)%4096)
		}
		free(t, held...)
		require.EqualValues(t, 1000, stats(t, dev).Allocated)
		require.Equal(t, pool.Stats{Idle: 1}, poolStats(t, p))
		require.Empty(t, must(dev.Live(background)).in(t))
		require.NoError(t, p.Close(background))
		require.Zero(t, stats(t, dev).Allocated)
	})
}

func TestPoolBuffersAreOrdinaryBuffers(t *testing.T) {
	onEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		p, owner := spawnPool(t, dev, pool.Config{Size: 100, Keep: 1}), newProbe(dev.System())
		b, plain := request(t, p), alloc(t, dev, 100)
		write(t, plain, pattern(1, 100))
		require.NoError(t, actors.Copy(background, b, plain))
		part := must(must(b.Slice(10, 20)).in(t).Retain()).in(t)
		free(t, plain, must(dev.Buffer(b.Handle())).in(t))
		require.ErrorIs(t, errorOf(p.TryRequest()), core.ErrOutOfMemory)
		require.Equal(t, pattern(1, 100)[10:30], contents(t, must(part.Give(owner.pid)).in(t)))

		owner.stop(t)
		b = must(p.Request(background, actors.Zeroed())).in(t)
		require.Equal(t, 100, bytes.Count(contents(t, b), []byte{0}))
		free(t, b)
		requireUnusable(t, b, core.ErrFreed)
	})
}

func TestPoolTakesMessages(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	p, asker := spawnPool(t, dev, pool.Config{Size: 3, Max: 1}), newProbe(dev.System())
	h := ask[*messages.Allocated](t, asker, p.PID(), &messages.Request{Id: 1}).Handle
	refused(t, asker, p.PID(), &messages.Request{}, core.ErrOutOfMemory)
	refused(t, asker, p.PID(), &messages.Alloc{Size: 3}, core.ErrInvalid)
	refused(t, asker, dev.PID(), &messages.Free{Handle: h}, core.ErrFreed)
	ask[*messages.Done](t, asker, p.PID(), &messages.Write{Handle: h, Data: []byte("abc")})

	asker.send(p.PID(), &messages.Request{Id: 2, Wait: forever, Zeroed: true})
	require.EqualValues(t, 1, ask[*messages.Stats](t, asker, p.PID(), &messages.GetStats{}).GetPool().Waiters)
	dev.System().Root.Send(p.PID(), &messages.Free{Handle: h})
	h = expect[*messages.Allocated](t, asker, 2).Handle
	require.Equal(t, make([]byte, 3), ask[*messages.Data](t, asker, p.PID(), &messages.Read{Handle: h, Size: 3}).Data)

	asker.send(p.PID(), &messages.Close{Id: 3})
	ask[*messages.Done](t, asker, p.PID(), &messages.Free{Id: 4, Handle: h})
	expect[*messages.Done](t, asker, 3)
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
		require.ErrorIs(t, errorOf(pool.Spawn(background, dev, cfg)), want, "%+v", cfg)
		require.Zero(t, stats(t, dev).Allocated)
	}
	require.ErrorIs(t, errorOf(pool.SpawnQueue(background, dev, pool.QueueConfig{})), core.ErrNotHost)
	require.NoError(t, dev.Close(background))
	require.ErrorIs(t, errorOf(pool.Spawn(background, dev, pool.Config{Size: 1, Max: 1})), core.ErrClosed)
}

func TestKeepIsAllOrNothingAndTwoSpawnsDoNotDeadlock(t *testing.T) {
	onFakeClock(t, 6*MiB, func(t *testing.T, dev *actors.Device) {
		held := []actors.Buffer{alloc(t, dev, 2*MiB), alloc(t, dev, 2*MiB)}
		config := pool.Config{Size: 2 * MiB, Keep: 3}
		ctx, cancel := context.WithTimeout(background, time.Second)
		defer cancel()
		err := errorOf(pool.Spawn(ctx, dev, config))
		require.ErrorIs(t, err, core.ErrOutOfMemory)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 2, stats(t, dev).Buffers)

		spawnAndClose := func() error { return spawnPool(t, dev, config).Close(background) }
		first, second := async(spawnAndClose), async(spawnAndClose)
		pass(time.Second)
		free(t, held...)
		require.NoError(t, errors.Join(receive(t, first), receive(t, second)))
	})
}

func TestPoolStillLendsMaxAfterCancelsAtTheGrant(t *testing.T) {
	for keep := range 2 {
		p := spawnPool(t, leaktest.Device(t, devices.Sim(GiB)), pool.Config{Size: 1, Keep: keep, Max: 1})
		raceCancelAgainstGrant(t,
			func(ctx context.Context) (actors.Buffer, error) { return p.Request(ctx) },
			func(ctx context.Context) *actors.Future { return p.RequestFuture(ctx) })
		require.NoError(t, tryAndFree(p))
	}
}

func TestWaiterTakesAReturnedBufferOrAGrantWhicheverComesFirst(t *testing.T) {
	onFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		p := spawnPool(t, dev, pool.Config{Size: 2 * MiB, Keep: 1, Max: 2, MaxWaiters: 1})
		lent, other := request(t, p), alloc(t, dev, 2*MiB)
		require.ErrorContains(t, errorOf(p.TryRequest()), "cannot grow")

		f := p.RequestFuture(background)
		synctest.Wait()
		require.Equal(t, 1, stats(t, dev).Waiters)
		require.ErrorIs(t, errorOf(p.Request(background)), core.ErrOutOfMemory)
		free(t, lent)
		lent = granted(t, f)
		synctest.Wait()
		require.Zero(t, stats(t, dev).Waiters)

		f = p.RequestFuture(background)
		free(t, other)
		free(t, must(f.Result()).in(t), lent)
		require.Equal(t, 1, stats(t, dev).Buffers)
	})
}

func TestCloseAtEveryStepOfGrowth(t *testing.T) {
	for _, step := range []string{"asked", "parked", "in the driver", "granted", "lent"} {
		for _, closing := range []string{"pool", "device", "both"} {
			t.Run(step+"/"+closing, func(t *testing.T) {
				driver := newBarrier("Commit")
				driver.armed.Store(false)
				dev := leaktest.Device(t, hookPager(devices.Sim(2*MiB), driver.hook))
				p := spawnPool(t, dev, pool.Config{Size: 2 * MiB, Max: 1})
				var blocker actors.Buffer
				if step == "parked" || step == "granted" {
					blocker = alloc(t, dev, 1)
				}
				driver.armed.Store(step == "in the driver")
				f := p.RequestFuture(background)
				switch step {
				case "parked":
					awaitWaiters(t, dev, 1)
				case "in the driver":
					receive(t, driver.reached)
				case "granted":
					awaitWaiters(t, dev, 1)
					free(t, blocker)
				case "lent":
					receive(t, f.Done())
				}

				closer, count := newProbe(dev.System()), 0
				if closing != "device" {
					closer.send(p.PID(), &messages.Close{Id: 1})
					count++
				}
				if closing != "pool" {
					closer.send(dev.PID(), &messages.Close{Id: 2})
					count++
				}
				driver.open()
				if b, err := f.Result(); err == nil {
					free(t, b)
				} else {
					require.ErrorIs(t, err, core.ErrClosed)
				}
				if step == "parked" {
					free(t, blocker)
				}
				collect(t, closer, count)
				require.ErrorIs(t, errorOf(p.TryRequest()), core.ErrClosed)
				require.Zero(t, poolStats(t, p))
				require.NoError(t, dev.Flush(background))
				require.Zero(t, stats(t, dev).Reserved)
			})
		}
	}
}

func TestFailedGrowthFailsOneRequest(t *testing.T) {
	failures := make(chan error, 2)
	dev := leaktest.Device(t, hookPager(devices.Sim(GiB), func(string) (err error) {
		select {
		case err = <-failures:
		default:
		}
		return err
	}))
	p := spawnPool(t, dev, pool.Config{Size: 1, Max: 1})
	failures <- errInjected
	failures <- errInjected
	require.ErrorIs(t, errorOf(p.Request(background)), core.ErrDevice)
	require.ErrorIs(t, errorOf(p.TryRequest()), core.ErrDevice)
	require.NoError(t, tryAndFree(p))
}

func TestDeviceCloseNamesLentBuffersAndUnreadPackets(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	p, q := spawnPool(t, dev, pool.Config{Size: 7, Keep: 5}), must(pool.SpawnQueue(background, dev, pool.QueueConfig{})).in(t)
	lent := request(t, p, actors.Tagged("lent"))
	require.NoError(t, must(q.TryReserve(1)).in(t).Commit(1))

	for closer, want := range map[interface{ Close(context.Context) error }][]string{
		p: {"lent"}, q: {"unread packet"}, dev: {"lent", "unread packet"},
	} {
		var leaked *actors.LeakError
		require.ErrorAs(t, closer.Close(ended()), &leaked)
		require.Len(t, leaked.Leaks, len(want))
		for i, leak := range leaked.Leaks {
			require.Equal(t, want[i], leak.Tag)
			require.Contains(t, leak.Stack, t.Name())
		}
	}
	free(t, lent)
	require.NoError(t, must(q.Next(background)).in(t).MarkRead())
	require.NoError(t, dev.Close(background))
}

func TestHundredThousandFuturesHoldNoGoroutineAndAreServedInOrder(t *testing.T) {
	const count = 100_000
	p := spawnPool(t, plainDevice(t, devices.Sim(2*MiB)), pool.Config{Size: 2 * MiB, Keep: 1, Max: count})
	held := request(t, p)
	ctx, cancel := context.WithCancel(background)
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
		free(t, held)
		held = granted(t, futures[i])
	}
	free(t, held)
}

func TestTwoPoolsShareANearlyFullDevice(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(16*MiB))
	ballast := alloc(t, dev, 10*MiB)
	var group sync.WaitGroup
	for _, size := range []int{2 * MiB, 4 * MiB} {
		p := spawnPool(t, dev, pool.Config{Size: size, Max: 8})
		for range 8 {
			group.Go(func() {
				for range 100 {
					b, err := p.Request(background)
					runtime.Gosched()
					assert.NoError(t, errors.Join(err, b.Free()))
				}
			})
		}
	}
	group.Wait()
	require.LessOrEqual(t, stats(t, dev).PeakReserved, int64(16*MiB))
	free(t, ballast)
}

func TestWrongStepsWithAPacketChangeNothing(t *testing.T) {
	q := spawnQueue(t, 1, 8)
	unchanged := func(want error, steps ...func() error) {
		t.Helper()
		before := must(q.Stats(background)).in(t)
		for i, step := range steps {
			require.ErrorIs(t, step(), want, "step %d", i)
		}
		require.Equal(t, before, must(q.Stats(background)).in(t))
	}
	commit := func(p pool.Packet, n int) func() error { return func() error { return p.Commit(n) } }
	bytesOf := func(p pool.Packet) func() error { return func() error { return errorOf(p.Bytes()) } }

	written := must(q.TryReserve(4)).in(t)
	unchanged(core.ErrInvalid, written.MarkRead, commit(written, -1), pool.Packet{}.Release, bytesOf(pool.Packet{}))
	unchanged(core.ErrTooLarge, commit(written, 5))
	require.NoError(t, written.Commit(0))
	unchanged(core.ErrInvalid, commit(written, 1), bytesOf(written), written.MarkRead)
	unchanged(nil, written.Release)

	read := must(q.TryNext()).in(t)
	require.Empty(t, must(read.Bytes()).in(t))
	unchanged(core.ErrInvalid, commit(read, 0), read.Release, written.MarkRead)
	require.NoError(t, read.MarkRead())

	successor := must(q.TryReserve(0)).in(t)
	unchanged(core.ErrFreed, read.MarkRead, bytesOf(read), read.Release, commit(written, 0), bytesOf(written))
	unchanged(nil, written.Release)
	require.NoError(t, successor.Release())
	unchanged(core.ErrFreed, successor.Release, commit(successor, 0))
}

func TestClosingQueueDropsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := spawnQueue(t, 2, 8)
		ctx, cancel := context.WithTimeout(background, time.Second)
		defer cancel()
		err := errorOf(q.Next(ctx))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, core.ErrOutOfMemory)

		packets := reserve(t, q, 1, 2, 3)
		closed := async(func() error { return q.Close(background) })
		var sizes []int
		reader := async(func() error {
			for {
				p, err := q.Next(background)
				if err != nil {
					return err
				}
				sizes = append(sizes, p.Size())
				assert.NoError(t, p.MarkRead())
			}
		})
		synctest.Wait()
		require.ErrorIs(t, errorOf(q.TryReserve(1)), core.ErrClosed)
		require.ErrorIs(t, errorOf(q.TryNext()), pool.ErrEmpty)
		require.NoError(t, errors.Join(packets[2].Commit(3), packets[0].Commit(1)))
		synctest.Wait()
		require.False(t, isDone(closed) || isDone(reader))

		require.NoError(t, packets[1].Release())
		require.ErrorIs(t, receive(t, reader), core.ErrClosed)
		require.NoError(t, receive(t, closed))
		require.Equal(t, []int{3, 1}, sizes)
	})
}

func packetCycle(q *pool.Queue) error {
	written, err := q.Reserve(background, 64)
	if err != nil {
		return err
	}
	if err := cmp.Or(errorOf(written.Bytes()), written.Commit(64)); err != nil {
		return err
	}
	read, err := q.Next(background)
	return cmp.Or(err, errorOf(read.Bytes()), read.MarkRead())
}

func TestWarmPoolAndQueueMakeNoHeapAllocation(t *testing.T) {
	dev := plainDevice(t, devices.Host())
	p, q := spawnPool(t, dev, pool.Config{Size: 64, Keep: 1}), must(pool.SpawnQueue(background, dev, pool.QueueConfig{})).in(t)
	var err error
	require.Zero(t, testing.AllocsPerRun(100, func() { err = cmp.Or(err, tryAndFree(p), packetCycle(q)) }))
	require.NoError(t, err)
}
