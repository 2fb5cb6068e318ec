package tests

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/cudatest"
	"github.com/allot/allot/messages"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30

	// Only a failing test waits this long.
	patience = 30 * time.Second
)

var (
	background  = context.Background()
	forever     = durationpb.New(-1)
	errInjected = errors.New("injected failure")
)

type deviceMaker struct {
	name string
	open func(testing.TB) devices.Device
}

var (
	onHost    = deviceMaker{"host", func(testing.TB) devices.Device { return devices.Host() }}
	onHeap    = deviceMaker{"heap", func(testing.TB) devices.Device { return devices.Heap() }}
	onSim     = deviceMaker{"sim", func(testing.TB) devices.Device { return devices.Sim(8 * GiB) }}
	onMinimal = deviceMaker{"minimal", func(testing.TB) devices.Device { return minimal{devices.Sim(8 * GiB)} }}

	onFake             = deviceMaker{"fake CUDA", func(t testing.TB) devices.Device { return cudatest.Fake(t).Open(0) }}
	onCard             = deviceMaker{"CUDA", func(t testing.TB) devices.Device { return cudatest.Card(t).Open(0) }}
	onFakeWithoutPages = deviceMaker{"fake CUDA without pages", func(t testing.TB) devices.Device {
		driver := cudatest.Fake(t)
		driver.Call("fakeWithoutPages")
		return driver.Open(0)
	}}
	onFakePinned = deviceMaker{"fake pinned", func(t testing.TB) devices.Device { return cudatest.Fake(t).Pinned() }}
	onPinned     = deviceMaker{"pinned", func(t testing.TB) devices.Device { return cudatest.Card(t).Pinned() }}

	everyDevice = []deviceMaker{onHost, onHeap, onSim, onMinimal, onFake, onFakeWithoutPages, onFakePinned, onCard, onPinned}
)

// minimal has the six methods of a third party's device, and no more.
type minimal struct{ devices.Device }

func onEach(t *testing.T, makers []deviceMaker, test func(*testing.T, devices.Device)) {
	for _, maker := range makers {
		t.Run(maker.name, func(t *testing.T) { test(t, maker.open(t)) })
	}
}

func onEachSpawned(t *testing.T, limit int64, test func(*testing.T, *actors.Device)) {
	onEach(t, everyDevice, func(t *testing.T, d devices.Device) { test(t, leaktest.Device(t, d, actors.WithLimit(limit))) })
}

// hooked calls a hook before each method of a device. An error from the hook is the method's.
type hooked struct {
	devices.Device
	before    func(method string) error
	freeWaits bool
}

func (h *hooked) Info() devices.Info {
	info := h.Device.Info()
	info.FreeWaits = h.freeWaits
	return info
}

func (h *hooked) call(method string, do func() error) error {
	if err := h.before(method); err != nil {
		return err
	}
	return do()
}

func (h *hooked) Alloc(size int) (core.Block, error) {
	if err := h.before("Alloc"); err != nil {
		return core.Block{}, err
	}
	return h.Device.Alloc(size)
}

func (h *hooked) Free(b core.Block) error {
	return h.call("Free", func() error { return h.Device.Free(b) })
}

func (h *hooked) ReadAt(p []byte, addr uintptr) error {
	return h.call("ReadAt", func() error { return h.Device.ReadAt(p, addr) })
}

func (h *hooked) WriteAt(p []byte, addr uintptr) error {
	return h.call("WriteAt", func() error { return h.Device.WriteAt(p, addr) })
}

func (h *hooked) Close() error { return h.call("Close", h.Device.Close) }

// hookedPager is hooked, with pages.
type hookedPager struct {
	hooked
	devices.Pager
}

func hookPager(d devices.Device, before func(method string) error) *hookedPager {
	return &hookedPager{hooked{Device: d, before: before}, d.(devices.Pager)}
}

func (h *hookedPager) Commit(b core.Block) error {
	return h.call("Commit", func() error { return h.Pager.Commit(b) })
}

func (h *hookedPager) Decommit(b core.Block) error {
	return h.call("Decommit", func() error { return h.Pager.Decommit(b) })
}

// A barrier stops calls of one method, once it is armed, until it is opened.
type barrier struct {
	method          string
	armed           atomic.Bool
	reached, opened chan struct{}
}

func newBarrier(method string) *barrier {
	b := &barrier{method: method, reached: make(chan struct{}, 1000), opened: make(chan struct{})}
	b.armed.Store(true)
	return b
}

func (b *barrier) hook(method string) error {
	if method == b.method && b.armed.Load() {
		b.reached <- struct{}{}
		<-b.opened
	}
	return nil
}

func (b *barrier) open() {
	b.armed.Store(false)
	close(b.opened)
}

// checked holds the results of a call until a test is there to fail.
type checked[T any] struct {
	value T
	err   error
}

func must[T any](value T, err error) checked[T] { return checked[T]{value, err} }

func (c checked[T]) in(t testing.TB) T {
	t.Helper()
	require.NoError(t, c.err)
	return c.value
}

func errorOf[T any](_ T, err error) error { return err }

func alloc(t testing.TB, dev *actors.Device, size int, opts ...actors.AllocOption) actors.Buffer {
	t.Helper()
	return must(dev.TryAlloc(size, opts...)).in(t)
}

func free(t testing.TB, buffers ...actors.Buffer) {
	t.Helper()
	for _, b := range buffers {
		require.NoError(t, b.Free())
	}
}

func stats(t testing.TB, dev *actors.Device) core.Stats {
	t.Helper()
	return must(dev.Stats(background)).in(t)
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "never happened: %s", what)
	}
}

func awaitWaiters(t testing.TB, dev *actors.Device, n int) {
	t.Helper()
	eventually(t, "the right number of waiters", func() bool { return stats(t, dev).Waiters == n })
}

func awaitEmpty(t testing.TB, dev *actors.Device) {
	t.Helper()
	eventually(t, "no buffers", func() bool { return stats(t, dev).Buffers == 0 })
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

func isDone[T any](c <-chan T) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func async(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(background)
	cancel()
	return ctx
}

func pattern(seed uint64, size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(p)
	return p
}

func write(t testing.TB, b actors.Buffer, p []byte) {
	t.Helper()
	require.Equal(t, len(p), must(b.WriteAt(p, 0)).in(t))
}

func contents(t testing.TB, b actors.Buffer) []byte {
	t.Helper()
	p := make([]byte, b.Size())
	require.Equal(t, len(p), must(b.ReadAt(p, 0)).in(t))
	return p
}

func quietSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
}

// A probe is an actor that sends messages, and hands their answers to the test.
type probe struct {
	system  *actor.ActorSystem
	pid     *actor.PID
	answers chan answer
}

type answer interface{ GetId() uint64 }

func newProbe(system *actor.ActorSystem) *probe {
	p := &probe{system: system, answers: make(chan answer, 1024)}
	p.pid = system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if a, ok := ctx.Message().(answer); ok {
			p.answers <- a
		}
	}))
	return p
}

func (p *probe) send(to *actor.PID, requests ...answer) {
	for _, request := range requests {
		p.system.Root.RequestWithCustomSender(to, request, p.pid)
	}
}

func (p *probe) stop(t testing.TB) { require.NoError(t, p.system.Root.StopFuture(p.pid).Wait()) }

func expect[T answer](t testing.TB, p *probe, id uint64) T {
	t.Helper()
	got := receive(t, p.answers)
	a, ok := got.(T)
	require.True(t, ok && got.GetId() == id, "got %T %v, want %T with id %d", got, got, a, id)
	return a
}

func ask[T answer](t testing.TB, p *probe, to *actor.PID, request answer) T {
	t.Helper()
	p.send(to, request)
	return expect[T](t, p, request.GetId())
}

func refused(t testing.TB, p *probe, to *actor.PID, request answer, want error) {
	t.Helper()
	require.ErrorIs(t, ask[*messages.Failed](t, p, to, request), want)
}
