package tests

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

var limitRounds = flag.Int("limit.rounds", 1, "multiplies the length of the stress tests at the limit")

// untilStopped runs step in so many goroutines.
func untilStopped(goroutines int, step func(*rand.Rand)) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	for i := range goroutines {
		running.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(i), 1)); !stopped.Load(); runtime.Gosched() {
				step(random)
			}
		})
	}
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}

func TestChurnAtTheLimitShowsNobodyAnothersBytes(t *testing.T) {
	const limit = 32 * MiB
	for name, spawn := range map[string]func(*testing.T) *actors.Device{
		"host": func(t *testing.T) *actors.Device { return PlainDevice(t, devices.Host(), actors.WithLimit(limit)) },
		"huge pages": func(t *testing.T) *actors.Device {
			return PlainDevice(t, devices.Host(devices.WithHugePages()), actors.WithLimit(limit))
		},
		"checks": func(t *testing.T) *actors.Device {
			return PlainDevice(t, devices.Host(), actors.WithLimit(limit), actors.WithChecks(func(err error) { t.Error(err) }))
		},
		"file": func(t *testing.T) *actors.Device { return PlainDevice(t, OnFile.Open(t), actors.WithLimit(limit)) },
	} {
		t.Run(name, func(t *testing.T) {
			dev, random := spawn(t), rand.New(rand.NewPCG(1, 2))
			budgets := []*actors.Device{dev, Share(t, dev, "", 0, 0), Share(t, dev, "", 0, 0)}
			type held struct {
				actors.Buffer
				mark byte
			}
			var live []held
			count := func(p []byte, mark byte) int { return bytes.Count(p, []byte{mark}) }
			// show checks the bytes from an offset on, which are new to their holder, and then marks them.
			show := func(h held, from int, zeroed bool) {
				p := Must(h.Bytes()).In(t)
				require.Equal(t, from, count(p[:from], h.mark))
				if p = p[from:]; zeroed {
					require.Equal(t, len(p), count(p, 0))
				} else if h.mark > 1 {
					require.Equal(t, len(p), count(p, 0)+count(p, h.mark))
				}
				p[0] = h.mark
				for done := 1; done < len(p); done *= 2 {
					copy(p[done:], p[:done])
				}
			}
			for range 300 * *limitRounds {
				size, who, kind := int(16*KiB*math.Pow(200, random.Float64())), random.IntN(len(budgets)), random.IntN(4)
				opts := [][]actors.AllocOption{nil, nil, {actors.Zeroed()}, {actors.Growable(2 * size)}}[kind]
				b, err := budgets[who].TryAlloc(size, opts...)
				for ; errors.Is(err, core.ErrOutOfMemory) && len(live) > 0; b, err = budgets[who].TryAlloc(size, opts...) {
					i := random.IntN(len(live))
					require.Equal(t, live[i].Size(), count(Must(live[i].Bytes()).In(t), live[i].mark))
					Free(t, live[i].Buffer)
					live = slices.Delete(live, i, i+1)
				}
				require.NoError(t, err)
				h := held{b, byte(1 + who)}
				show(h, 0, kind == 2)
				if kind == 3 && Stats(t, dev).Allocated < limit*3/4 {
					ctx, cancel := context.WithTimeout(Background, time.Millisecond)
					if grown, err := b.Resize(ctx, 2*size); err == nil {
						h.Buffer = grown
						show(h, size, false)
					}
					cancel()
				}
				live = append(live, h)
			}
			require.LessOrEqual(t, Stats(t, dev).PeakReserved, int64(limit))
			for _, h := range live {
				Free(t, h.Buffer)
			}
		})
	}
}

func TestPromisesHoldWhileManyLease(t *testing.T) {
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(32*MiB))
	Free(t, Alloc(t, dev, 32*MiB)) // a lease makes no new peak
	share, entries := Share(t, dev, "", 10*MiB, 10*MiB), Must(cache.Spawn(dev, cache.Config{})).In(t)
	stop := untilStopped(16, func(random *rand.Rand) {
		key := fmt.Sprint(random.IntN(8))
		if hit, err := entries.TryGet(key); err == nil {
			defer func() { assert.NoError(t, hit.Free()) }()
		} else if value, err := dev.TryAlloc(MiB); err == nil && entries.Put(key, value) != nil {
			assert.NoError(t, value.Free())
		}
		for range 20 {
			if b, err := dev.TryAlloc(64 * KiB << random.IntN(4)); err == nil {
				if random.IntN(10) == 0 {
					runtime.Gosched()
				}
				assert.NoError(t, b.Free())
			}
		}
	})
	for range 100 * *limitRounds {
		claim := Must(dev.Claim(10 * MiB)).In(t)
		if first, err := claim.TryAlloc(MiB); err == nil {
			runtime.Gosched()
			promised, err := share.TryAlloc(10 * MiB)
			if assert.NoError(t, err, "the Min") {
				Free(t, promised)
			}
			ctx, cancel := context.WithTimeout(Background, Patience)
			if rest, err := claim.Alloc(ctx, 9*MiB); assert.NoError(t, err, "the claim") {
				Free(t, rest)
			}
			cancel()
			Free(t, first)
		}
		assert.NoError(t, claim.Close(Background))
		runtime.Gosched()
	}
	stop()
	stats := Stats(t, dev)
	require.Zero(t, stats.Allocated)
	require.LessOrEqual(t, stats.PeakAllocated, stats.Limit)
	require.NoError(t, entries.Close(Background))
}

func TestAnExhaustedPoolLosesNoWaiterAndNoBuffer(t *testing.T) {
	dev := PlainDevice(t, devices.Sim(64*MiB))
	stream := NewStream(t, dev)
	for range 10 * *limitRounds {
		p := Must(pool.Spawn(Background, dev, pool.Config{Size: KiB, Keep: 2})).In(t)
		var holders, served atomic.Int64
		stop := untilStopped(16, func(random *rand.Rand) {
			ctx, cancel := context.WithCancel(Background)
			defer cancel()
			var opts []actors.AllocOption
			kind := random.IntN(60)
			switch kind {
			case 0, 1, 2, 3:
				go cancel()
			case 4:
				opts = append(opts, actors.OnStream(stream))
			case 5:
				opts = append(opts, actors.Priority(1))
			case 6:
				assert.NoError(t, dev.SetLimit(ctx, int64(32+random.IntN(32))*MiB))
			}
			b, err := p.Request(ctx, opts...)
			if err != nil {
				assert.True(t, errors.Is(err, context.Canceled) || errors.Is(err, core.ErrClosed), err)
				return
			}
			assert.LessOrEqual(t, holders.Add(1), int64(2))
			if kind == 7 {
				assert.NoError(t, stream.Run(Nothing, b))
			}
			runtime.Gosched()
			holders.Add(-1)
			served.Add(1)
			assert.NoError(t, b.Free())
		})
		Eventually(t, "many are served", func() bool { return served.Load() > 500 })
		ctx, cancel := context.WithTimeout(Background, Patience)
		assert.NoError(t, p.Close(ctx))
		cancel()
		stop()
	}
}
