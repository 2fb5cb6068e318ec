package link_test

import (
	"bytes"
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/owners"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// A slowWay is the way to a device, on which messages take a time that the test sets. They stay in order.
type slowWay struct {
	device *actor.PID
	actor.Process

	mu    sync.Mutex
	delay time.Duration
	last  chan struct{} // closes when the newest message has arrived
}

func connectSlowly(t *testing.T, dev *actors.Device, opts ...actors.ConnectOption) (*actors.Device, *slowWay) {
	registry := dev.System().ProcessRegistry
	way := &slowWay{device: dev.PID(), last: make(chan struct{})}
	close(way.last)
	way.Process, _ = registry.Get(dev.PID())
	pid, _ := registry.Add(way, owners.UniqueName(dev.System(), "way"))
	near := Must(actors.Connect(Background, dev.System(), pid, opts...)).In(t)
	t.Cleanup(func() {
		way.setDelay(0)
		_ = near.Close(Background) // some tests lose the link
		Pass(time.Minute)
	})
	return near, way
}

func (w *slowWay) setDelay(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.delay = d
}

func (w *slowWay) SendUserMessage(_ *actor.PID, message any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before, arrived := w.last, make(chan struct{})
	w.last = arrived
	time.AfterFunc(w.delay, func() {
		<-before
		w.Process.SendUserMessage(w.device, message)
		close(arrived)
	})
}

const stall, deadline, soon = 5 * time.Second, 100 * time.Millisecond, 1200 * time.Millisecond

func withDeadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(Background, deadline)
	t.Cleanup(cancel)
	return ctx
}

func TestAWriteThatHasFailedNeverLands(t *testing.T) {
	const size = KiB
	for name, fail := range map[string]func(t *testing.T, dst, here, there actors.Buffer) error{
		"a copy from this node":   func(t *testing.T, dst, here, _ actors.Buffer) error { return actors.Copy(withDeadline(t), dst, here) },
		"a copy within that node": func(t *testing.T, dst, _, there actors.Buffer) error { return actors.Copy(withDeadline(t), dst, there) },
		"a write that times out":  func(_ *testing.T, dst, _, _ actors.Buffer) error { return ErrorOf(dst.WriteAt(Pattern(1, size), 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
				near, way := connectSlowly(t, dev, actors.WithTimeout(2*time.Second))
				b, here, there := Alloc(t, dev, size), Alloc(t, dev, size), Alloc(t, near, size)
				Write(t, here, Pattern(1, size))
				Write(t, there, Pattern(1, size))
				dst := Must(near.Buffer(b.Handle())).In(t)

				way.setDelay(stall)
				require.Error(t, fail(t, dst, here, there))
				Write(t, b, Pattern(2, size)) // by a holder of which the link knows nothing
				Pass(2 * stall)
				require.Equal(t, Pattern(2, size), Contents(t, b))
				Free(t, b, here)
			})
		})
	}
}

// The bytes arrive just before their permit ends, and so are accepted: the call must not have returned by then.
func TestACopyOutlastsItsPermit(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		near, way := connectSlowly(t, dev)
		dst, src := Alloc(t, near, 1), Alloc(t, dev, 1)
		Write(t, src, []byte{1})
		way.setDelay(490 * time.Millisecond)
		_ = actors.Copy(withDeadline(t), dst, src) // either outcome is right
		onServer := Must(dev.Buffer(dst.Handle())).In(t)
		Write(t, onServer, []byte{2})
		Pass(stall)
		require.Equal(t, []byte{2}, Contents(t, onServer))
		Free(t, src)
	})
}

func TestWritesSucceedOnASlowLink(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		near, way := connectSlowly(t, dev)
		b := Alloc(t, near, 1)
		way.setDelay(1500 * time.Millisecond)
		Write(t, b, []byte{1})
		start := time.Now()
		Write(t, b, []byte{2})
		require.Equal(t, 1500*time.Millisecond, time.Since(start), "the link has learnt, so one try is enough")
		require.Equal(t, []byte{2}, Contents(t, b))
	})
}

func TestCallsEndWithTheirContextOnAStalledLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := leaktest.Device(t, OnFile.Open(t))
		plain, plainWay := connectSlowly(t, dev, actors.WithTimeout(time.Minute))
		mapped, mappedWay := connectSlowly(t, dev, actors.WithTimeout(time.Minute), actors.WithMapping())
		here := Alloc(t, PlainDevice(t, devices.Heap()), KiB)
		defer Free(t, here)
		var all sync.WaitGroup
		for kind, near := range map[string]*actors.Device{"plain": plain, "mapped": mapped} {
			b, grown, empty := Alloc(t, near, KiB), Alloc(t, near, KiB), Alloc(t, near, 0)
			none, share, closing := Must(b.Slice(0, 0)).In(t), Share(t, near, kind, 0, MiB), Claim(t, near, MiB)
			p, idle := SpawnPool(t, near, pool.Config{Size: KiB, Keep: 1, Max: 1}), SpawnPool(t, near, pool.Config{Size: KiB, Keep: 1, Max: 1})
			growing := SpawnPool(t, near, pool.Config{Size: KiB, Max: 1})
			Free(t, Request(t, p))
			for name, call := range map[string]func(context.Context) error{
				"Alloc":           func(ctx context.Context) error { return ErrorOf(near.Alloc(ctx, 1)) },
				"Copy to":         func(ctx context.Context) error { return actors.Copy(ctx, b, here) },
				"Copy from":       func(ctx context.Context) error { return actors.Copy(ctx, here, b) },
				"Copy of nothing": func(ctx context.Context) error { return actors.Copy(ctx, here, none) },
				"Resize":          func(ctx context.Context) error { return ErrorOf(grown.Resize(ctx, MiB)) },
				"Resize from 0":   func(ctx context.Context) error { return ErrorOf(empty.Resize(ctx, 1)) },
				"Stats":           func(ctx context.Context) error { return ErrorOf(near.Stats(ctx)) },
				"Live":            func(ctx context.Context) error { return ErrorOf(near.Live(ctx)) },
				"Waiting":         func(ctx context.Context) error { return ErrorOf(near.Waiting(ctx)) },
				"Flush":           near.Flush,
				"ResetPeak":       near.ResetPeak,
				"SetLimit":        func(ctx context.Context) error { return share.SetLimit(ctx, KiB) },
				"Close":           closing.Close,
				"Pool.Close":      idle.Close,
				"Pool.Request":    func(ctx context.Context) error { return ErrorOf(growing.Request(ctx)) },
				"Pool.Request, zeroed": func(ctx context.Context) error {
					lent, err := p.Request(ctx, actors.Zeroed())
					_ = lent.Free() // a mapped client needs no answer to clear it
					return err
				},
				"pool.Spawn": func(ctx context.Context) error {
					return ErrorOf(pool.Spawn(ctx, near, pool.Config{Size: 1, Keep: 1, Max: 1}))
				},
			} {
				all.Go(func() {
					time.Sleep(time.Second) // until the links have stalled
					start := time.Now()
					err := call(withDeadline(t))
					assert.Less(t, time.Since(start), soon, "%s, %s: %v", name, kind, err)
				})
			}
		}
		plainWay.setDelay(stall)
		mappedWay.setDelay(stall)
		all.Wait()
		Pass(4 * stall)
	})
}

func TestAResizeThatWasLeftKeepsItsHandleWorking(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		near, way := connectSlowly(t, dev)
		b, want := Alloc(t, near, MiB), Pattern(1, MiB)
		Write(t, b, want)
		leave := func(size int) (err error) {
			way.setDelay(stall)
			defer way.setDelay(0)
			b, err = b.Resize(withDeadline(t), size)
			return err
		}

		for _, size := range []int{2 * MiB, 3 * MiB, GiB} { // the device grants the first two
			err := leave(size)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, core.ErrOutOfMemory)
			require.True(t, bytes.Equal(want, Contents(t, b)))
			require.EqualValues(t, MiB, Stats(t, dev).Allocated)
			require.Equal(t, MiB, Must(dev.Buffer(b.Handle())).In(t).Size())
		}
		Free(t, Must(b.Retain()).In(t))

		require.NoError(t, leave(KiB))
		require.Equal(t, want[:KiB], Contents(t, b))
		require.EqualValues(t, KiB, Stats(t, dev).Allocated)
		old := b
		b = Must(b.Give(nil)).In(t)
		require.ErrorIs(t, old.Free(), core.ErrFreed)

		require.NoError(t, leave(0))
		b = Must(b.Resize(Background, 1)).In(t)
		require.Error(t, leave(2))
		Free(t, b)
		require.ErrorIs(t, b.Free(), core.ErrFreed)
		require.Zero(t, Stats(t, dev).Buffers)
	})
}

func TestASpoolsWritesEndWithItsContextOnAStalledLink(t *testing.T) {
	write := func(s *bufferio.Spool) error { return ErrorOf(s.Write(make([]byte, 128*KiB))) }
	readFrom := func(s *bufferio.Spool) error { return ErrorOf(s.ReadFrom(bytes.NewReader(make([]byte, 128*KiB)))) }
	for _, opts := range [][]actors.ConnectOption{nil, {actors.WithMapping()}} {
		synctest.Test(t, func(t *testing.T) {
			dev := leaktest.Device(t, OnFile.Open(t))
			near, way := connectSlowly(t, dev, opts...)
			small := leaktest.Device(t, devices.Heap())
			var all sync.WaitGroup
			for name, call := range map[string]func(*bufferio.Spool) error{"Write": write, "ReadFrom": readFrom} {
				for _, state := range []string{"with room", "full", "shared", "spilling"} {
					ctx, cancel := context.WithTimeout(Background, time.Second+deadline)
					defer cancel()
					on, size := near, 64*KiB
					if state == "spilling" {
						on = Claim(t, small, 64*KiB)
					} else if state != "full" {
						size = 1
					}
					spool := bufferio.NewSpool(ctx, on)
					defer spool.Close()
					if state == "spilling" {
						spool.SpillTo(near)
					}
					Must(spool.Write(make([]byte, size))).In(t)
					if state == "shared" {
						sharer := Must(spool.NewReader()).In(t)
						defer sharer.Close()
						Must(spool.Seek(0, io.SeekStart)).In(t)
					}
					all.Go(func() {
						time.Sleep(time.Second) // until the link has stalled
						start := time.Now()
						assert.ErrorIs(t, call(spool), context.DeadlineExceeded, "%s, %s", name, state)
						assert.Less(t, time.Since(start), soon, "%s, %s", name, state)
					})
				}
			}
			way.setDelay(stall)
			all.Wait()
			way.setDelay(0)
			Pass(2 * stall)
		})
	}
}

func TestASpoolsCloseEndsItsWriteOnAStalledLink(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		near, way := connectSlowly(t, dev)
		spool := bufferio.NewSpool(Background, near)
		Must(spool.Write([]byte{1})).In(t)
		way.setDelay(stall)
		written := Async(func() error { return ErrorOf(spool.Write([]byte{2})) })
		synctest.Wait()
		closed, start := Async(spool.Close), time.Now()
		require.ErrorIs(t, <-written, core.ErrClosed)
		require.Less(t, time.Since(start), soon)
		require.NoError(t, <-closed)
		require.Zero(t, Stats(t, dev).Buffers)
	})
}
