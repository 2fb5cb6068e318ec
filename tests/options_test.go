package tests

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

// This file tries every option at every entry point: given with the request, and as the default of a claim.

const trialLimit, trialSize = 16 * MiB, 16 * KiB

// A grant is a buffer, and the way to give it back.
type grant struct {
	actors.Buffer
	free func() error
}

func granted(b actors.Buffer, err error) (grant, error) { return grant{b, b.Free}, err }

// An asker gets one buffer of some size through one entry point.
type asker func(opts ...actors.AllocOption) (grant, error)

type trait uint8

const (
	waits trait = 1 << iota
	pooled
	byMessage
	connected
	takesNoOptions // it has only its claim's
)

type entryPoint struct {
	name   string
	traits trait
	open   func(t *testing.T, in *actors.Device, size int) asker
}

func (e entryPoint) is(t trait) bool { return e.traits&t != 0 }

func onDevice(ask func(in *actors.Device, size int, opts []actors.AllocOption) (actors.Buffer, error)) func(*testing.T, *actors.Device, int) asker {
	return func(_ *testing.T, in *actors.Device, size int) asker {
		return func(opts ...actors.AllocOption) (grant, error) { return granted(ask(in, size, opts)) }
	}
}

func trialPool(t *testing.T, in *actors.Device, size int) *pool.Pool {
	return SpawnPool(t, in, pool.Config{Size: size, Max: 2})
}

func trialQueue(t *testing.T, in *actors.Device, size int) *pool.Queue {
	return Must(pool.SpawnQueue(Background, in, pool.QueueConfig{Size: size, Keep: 1, Max: 2})).In(t)
}

func onPool(ask func(p *pool.Pool, opts []actors.AllocOption) (actors.Buffer, error)) func(*testing.T, *actors.Device, int) asker {
	return func(t *testing.T, in *actors.Device, size int) asker {
		p := trialPool(t, in, size)
		return func(opts ...actors.AllocOption) (grant, error) { return granted(ask(p, opts)) }
	}
}

func only(all []actors.Buffer, err error) (actors.Buffer, error) {
	if err != nil {
		return actors.Buffer{}, err
	}
	return all[0], nil
}

func bySending[M request.Message](in *actors.Device, to *actor.PID, message func() M) asker {
	return func(opts ...actors.AllocOption) (grant, error) {
		var options request.Options
		request.Apply(&options, opts)
		answer, err := in.System().Root.RequestFuture(to, request.WithOptions(message(), &options), Patience).Result()
		switch m := answer.(type) {
		case *messages.Allocated:
			return granted(in.Buffer(m.GetHandle()))
		case *messages.AllocatedAll:
			return granted(in.Buffer(m.GetHandles()[0]))
		case *messages.Failed:
			err = m
		}
		return grant{}, err
	}
}

var typedEntryPoints = []entryPoint{
	{"Alloc", waits, onDevice(func(in *actors.Device, size int, opts []actors.AllocOption) (actors.Buffer, error) {
		return in.Alloc(Background, size, opts...)
	})},
	{"TryAlloc", 0, onDevice(func(in *actors.Device, size int, opts []actors.AllocOption) (actors.Buffer, error) {
		return in.TryAlloc(size, opts...)
	})},
	{"AllocAll", waits, onDevice(func(in *actors.Device, size int, opts []actors.AllocOption) (actors.Buffer, error) {
		return only(in.AllocAll(Background, []int{size}, opts...))
	})},
	{"AllocFuture", waits, onDevice(func(in *actors.Device, size int, opts []actors.AllocOption) (actors.Buffer, error) {
		return in.AllocFuture(Background, size, opts...).Result()
	})},
	{"Lazy", 0, onDevice(func(in *actors.Device, size int, opts []actors.AllocOption) (actors.Buffer, error) {
		b, err := in.Lazy(size, opts...)
		if err != nil {
			return b, err
		}
		if _, err = b.Addr(); errors.Is(err, core.ErrNotHost) {
			_, err = b.WriteAt([]byte{0}, 0)
		}
		if err != nil {
			err = errors.Join(err, b.Free())
		}
		return b, err
	})},
	{"Request", waits | pooled, onPool(func(p *pool.Pool, opts []actors.AllocOption) (actors.Buffer, error) {
		return p.Request(Background, opts...)
	})},
	{"TryRequest", pooled, onPool(func(p *pool.Pool, opts []actors.AllocOption) (actors.Buffer, error) { return p.TryRequest(opts...) })},
	{"RequestAll", waits | pooled, onPool(func(p *pool.Pool, opts []actors.AllocOption) (actors.Buffer, error) {
		return only(p.RequestAll(Background, 1, opts...))
	})},
	{"RequestFuture", waits | pooled, onPool(func(p *pool.Pool, opts []actors.AllocOption) (actors.Buffer, error) {
		return p.RequestFuture(Background, opts...).Result()
	})},
}

var localEntryPoints = []entryPoint{
	{"Reserve", waits | pooled | takesNoOptions, func(t *testing.T, in *actors.Device, size int) asker {
		q := trialQueue(t, in, size)
		return func(...actors.AllocOption) (grant, error) {
			packet, err := q.Reserve(Background, size)
			if err != nil {
				return grant{}, err
			}
			b, err := packet.Buffer()
			return grant{b, func() error { return errors.Join(b.Free(), packet.Release()) }}, err
		}
	}},
	{"Alloc message", waits | byMessage, func(_ *testing.T, in *actors.Device, size int) asker {
		return bySending(in, in.PID(), func() *messages.Alloc { return &messages.Alloc{Size: int64(size), Wait: Forever} })
	}},
	{"AllocAll message", waits | byMessage, func(_ *testing.T, in *actors.Device, size int) asker {
		return bySending(in, in.PID(), func() *messages.AllocAll { return &messages.AllocAll{Sizes: []int64{int64(size)}, Wait: Forever} })
	}},
	{"Request message", waits | pooled | byMessage, func(t *testing.T, in *actors.Device, size int) asker {
		return bySending(in, trialPool(t, in, size).PID(), func() *messages.Request { return &messages.Request{Wait: Forever} })
	}},
	{"RequestAll message", waits | pooled | byMessage, func(t *testing.T, in *actors.Device, size int) asker {
		return bySending(in, trialPool(t, in, size).PID(), func() *messages.RequestAll { return &messages.RequestAll{Count: 1, Wait: Forever} })
	}},
	{"Reserve message", waits | pooled | byMessage, func(t *testing.T, in *actors.Device, size int) asker {
		return bySending(in, trialQueue(t, in, size).PID(), func() *messages.Reserve { return &messages.Reserve{Wait: Forever} })
	}},
}

func everyEntryPoint() []entryPoint {
	all := slices.Concat(typedEntryPoints, localEntryPoints)
	for _, e := range typedEntryPoints {
		all = append(all, entryPoint{e.name + " through Connect", e.traits | connected, e.open})
	}
	return all
}

// A trial is one option at one entry point.
type trial struct {
	*testing.T
	entryPoint
	asDefault bool
	dev       *actors.Device
	claim     *actors.Device // that the entry point is on
	front     *actors.Device // the same, or a connection to it
	ask       func() (grant, error)
	askWith   asker // another option in place of the trial's
}

// with opens the entry point, in a claim, with an option.
func (x *trial) with(option actors.AllocOption) {
	defaults, given := []actors.AllocOption{option}, []actors.AllocOption(nil)
	if !x.asDefault {
		defaults, given = given, defaults
	}
	x.claim = Claim(x, x.dev, trialLimit/64, defaults...)
	x.front = x.claim
	if x.is(connected) {
		x.front = connect(x, x.dev.System(), x.claim.PID())
	}
	x.askWith = x.open(x.T, x.front, trialSize)
	x.ask = func() (grant, error) { return x.askWith(given...) }
}

func (x *trial) get() grant { return Must(x.ask()).In(x) }

func (x *trial) put(grants ...grant) {
	for _, g := range grants {
		require.NoError(x, g.free())
	}
}

func (x *trial) requireInvalid() { require.ErrorIs(x, ErrorOf(x.ask()), core.ErrInvalid) }

// addr is for all but the buffers of a pool on a connection, which have none here.
func (x *trial) addr(b actors.Buffer) uintptr {
	if x.is(connected) {
		b = Must(x.dev.Buffer(b.Handle())).In(x)
	}
	return Must(b.Addr()).In(x)
}

var ones = bytes.Repeat([]byte{0xff}, trialSize)

// soil leaves somebody else's bytes in all free memory.
func (x *trial) soil() {
	b := Alloc(x, x.dev, trialLimit)
	Write(x, b, bytes.Repeat([]byte{0xff}, trialLimit))
	Free(x, b)
}

// holdIdleItem takes the one buffer that a queue keeps, so that the next request needs the device.
func (x *trial) holdIdleItem() (release func()) {
	if !strings.HasPrefix(x.name, "Reserve") {
		return func() {}
	}
	held := x.get()
	return func() { x.put(held) }
}

func (x *trial) askAndFreeLater() <-chan error {
	return Async(func() error {
		g, err := x.ask()
		if err != nil {
			return err
		}
		return g.free()
	})
}

func (x *trial) count(option actors.AllocOption) {
	if x.is(pooled) && x.asDefault {
		_, err := pool.Spawn(Background, Claim(x, x.dev, trialSize, option), pool.Config{Size: trialSize, Max: 1})
		require.ErrorIs(x, err, core.ErrInvalid)
		return
	}
	x.with(option)
	if x.is(pooled) || strings.HasPrefix(x.name, "Lazy") {
		x.requireInvalid()
		return
	}
	count := x.get().Buffer
	require.ErrorIs(x, ErrorOf(count.WriteAt(ones[:1], 0)), core.ErrInvalid)
	for _, size := range []int{0, 2 * trialSize} {
		count = Must(count.Resize(Background, size)).In(x)
		require.EqualValues(x, size, Stats(x, x.dev).Allocated)
	}
	require.ErrorIs(x, ErrorOf(count.ReadAt(make([]byte, 1), 0)), core.ErrInvalid)
	Free(x, count)
}

var optionTrials = map[string]func(x *trial){
	"Zeroed": func(x *trial) {
		x.with(actors.Zeroed())
		for range 2 {
			g := x.get()
			require.Equal(x, make([]byte, trialSize), Contents(x, g.Buffer))
			Write(x, g.Buffer, ones)
			x.put(g)
		}
	},
	"Uninitialized": func(x *trial) {
		x.soil()
		x.with(actors.Uninitialized())
		g := x.get()
		// A pool's buffers are cleared when it gets them, which only its claim can skip.
		skips := !x.is(connected) && (x.asDefault || !x.is(pooled))
		require.Equal(x, skips, slices.Contains(Contents(x, g.Buffer), 0xff))
		x.put(g)
	},
	"AlignedTo": func(x *trial) {
		defer Free(x, Alloc(x, x.dev, 64))
		x.with(actors.AlignedTo(MiB))
		switch {
		case x.is(pooled) && !x.asDefault:
			x.requireInvalid() // it is above the pool's Alignment
		case x.is(pooled) && x.is(connected):
			x.put(Must(x.askWith(actors.AlignedTo(MiB))).In(x)) // which a pool without that alignment refuses
		default:
			g := x.get()
			require.Zero(x, x.addr(g.Buffer)%MiB)
			x.put(g)
		}
	},
	"Tagged": func(x *trial) {
		x.with(actors.Tagged("mine"))
		g := x.get()
		require.True(x, slices.ContainsFunc(Must(x.front.Live(Background)).In(x), func(l actors.Leak) bool { return l.Tag == "mine" }))
		x.put(g)
	},
	"OwnedBy": func(x *trial) {
		owner := NewProbe(x.dev.System())
		x.with(actors.OwnedBy(owner.Pid))
		g := x.get()
		if x.is(takesNoOptions) {
			require.NoError(x, g.Free()) // a packet's second handle has no owner
		}
		owner.Stop(x)
		Eventually(x, "the owner's end frees it", func() bool { return Stats(x, x.dev).Allocated <= trialSize && !g.HasMemory() })
		if x.asDefault {
			AwaitEmpty(x, x.dev)
		}
	},
	"Priority": func(x *trial) {
		x.with(actors.Priority(7))
		if !x.is(waits) {
			x.put(x.get()) // it means nothing to a request that does not wait
			return
		}
		var release func()
		if x.is(pooled) {
			first, second := x.get(), x.get()
			release = func() { x.put(first, second) }
		} else {
			all := Alloc(x, x.dev, trialLimit)
			release = func() { Free(x, all) }
		}
		answer := x.askAndFreeLater()
		Eventually(x, "it waits with its priority", func() bool {
			return slices.ContainsFunc(Must(x.front.Waiting(Background)).In(x), func(w actors.Waiter) bool { return w.Priority == 7 })
		})
		release()
		require.NoError(x, Receive(x, answer))
	},
	"IfSpare": func(x *trial) {
		x.with(actors.IfSpare())
		defer x.holdIdleItem()()
		half := Alloc(x, x.dev, trialLimit/2)
		ctx, cancel := context.WithCancel(Background)
		defer cancel()
		needy := x.dev.AllocFuture(ctx, trialLimit*3/4)
		answer := x.askAndFreeLater()
		if x.is(waits) {
			AwaitWaiters(x, x.dev, 2)
			require.False(x, IsDone(answer))
			needy.Cancel()
			require.NoError(x, Receive(x, answer))
		} else {
			require.ErrorIs(x, Receive(x, answer), core.ErrOutOfMemory)
			needy.Cancel()
		}
		Free(x, half)
	},
	"Growable": func(x *trial) {
		x.with(actors.Growable(4 * trialSize))
		switch {
		case x.is(pooled) && x.asDefault:
			x.put(x.get()) // a claim's default is for those of its buffers that can grow
		case x.is(pooled):
			x.requireInvalid()
		default:
			g, neighbour := x.get(), x.get()
			before := x.addr(g.Buffer)
			grown := Must(g.Resize(Background, 4*trialSize)).In(x)
			require.Equal(x, before, x.addr(grown))
			Free(x, grown, neighbour.Buffer)
		}
	},
	"CountOnly":   func(x *trial) { x.count(actors.CountOnly()) },
	"CountNative": func(x *trial) { x.count(actors.CountNative()) },
	"OnStream": func(x *trial) {
		s := NewStream(x, leaktest.Device(x, devices.Sim(2*MiB)))
		x.with(actors.OnStream(s))
		switch {
		case x.is(connected) && !x.asDefault && !x.is(pooled):
			x.requireInvalid()
			return
		case x.is(connected) || x.is(byMessage) && !x.asDefault:
			x.put(x.get()) // no stream can use a connection's buffer, and no message can name a stream
			return
		}
		first, kernel := x.get(), make(chan struct{})
		defer close(kernel)
		before := x.addr(first.Buffer)
		require.NoError(x, s.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { <-kernel }) }, first.Buffer))
		x.put(first)
		second := x.get()
		defer x.put(second)
		require.Equal(x, before, x.addr(second.Buffer), "it did not get the memory that the kernel still uses")
	},
}

func TestEveryOptionMeansTheSameAtEveryEntryPoint(t *testing.T) {
	for name, try := range optionTrials {
		for _, e := range everyEntryPoint() {
			for way, asDefault := range map[string]bool{"given": false, "as a claim's default": true} {
				if e.is(takesNoOptions) && !asDefault {
					continue
				}
				t.Run(name+"/"+e.name+"/"+way, func(t *testing.T) {
					dev := leaktest.Device(t, devices.Host(), actors.WithLimit(trialLimit), actors.WithChecks(nil)) // they keep memory from reuse
					try(&trial{T: t, entryPoint: e, asDefault: asDefault, dev: dev})
				})
			}
		}
	}
}

func TestTheTableHasEveryOption(t *testing.T) {
	doc := Must(platform.Go(t, "doc", "-short", module+"actors").Output()).In(t)
	var options []string
	for _, match := range regexp.MustCompile(`func (\w+)\(.*\) AllocOption`).FindAllSubmatch(doc, -1) {
		options = append(options, string(match[1]))
	}
	require.ElementsMatch(t, options, slices.Collect(maps.Keys(optionTrials)))
}

func TestBadOptionsAreRefusedByADeviceAndByAPool(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	p := SpawnPool(t, dev, pool.Config{Size: KiB, Keep: 4})
	require.NoError(t, TryAndFree(p)) // so that a lease is out
	for _, bad := range []actors.AllocOption{actors.AlignedTo(0), actors.AlignedTo(3), actors.Growable(-1), actors.OnStream(new(actors.Stream))} {
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(1, bad)), core.ErrInvalid)
		require.ErrorIs(t, ErrorOf(p.TryRequest(bad)), core.ErrInvalid)
	}
	Refused(t, NewProbe(dev.System()), dev.PID(), &messages.Alloc{Size: 1, Overrides: []string{"colour"}}, core.ErrInvalid)
}

func TestAPoolClearsForAMessageThatDeclinesUninitialized(t *testing.T) {
	x := &trial{T: t, dev: PlainDevice(t, devices.Host(), actors.WithLimit(trialLimit))}
	x.soil()
	p := trialPool(t, Claim(t, x.dev, MiB, actors.Uninitialized()), trialSize)
	grant := Ask[*messages.Allocated](t, NewProbe(x.dev.System()), p.PID(), &messages.Request{Wait: Forever, Overrides: []string{"uninitialized"}})
	b := Must(x.dev.Buffer(grant.GetHandle())).In(t)
	defer Free(t, b)
	require.Equal(t, make([]byte, trialSize), Contents(t, b))
}
