package actors_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestAClaimWaitsWhileAGrantWouldBeUnsafe(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		first, second := Claim(t, dev, 48*MiB), Claim(t, dev, 48*MiB)
		begun := Alloc(t, first, 24*MiB)
		unsafe := second.AllocFuture(Background, 24*MiB)
		require.ErrorContains(t, ErrorOf(dev.TryAlloc(24*MiB)), "so that its claims can finish")
		require.ErrorIs(t, ErrorOf(first.Alloc(Background, 25*MiB)), core.ErrTooLarge)
		Pass(time.Minute)
		require.False(t, IsDone(unsafe.Done()))
		require.NoError(t, first.SetLimit(Background, 24*MiB))
		Free(t, Granted(t, unsafe), begun)
	})
}

func TestClaimsOverlap(t *testing.T) {
	for _, d := range []devices.Device{devices.Host(), devices.Sim(GiB), devices.Heap()} {
		dev := PlainDevice(t, d, actors.WithLimit(256*MiB))
		var held []actors.Buffer
		for b, err := Claim(t, dev, 128*MiB).TryAlloc(2 * MiB); err == nil; b, err = Claim(t, dev, 128*MiB).TryAlloc(2 * MiB) {
			held = append(held, b)
		}
		t.Log(len(held))
		require.Greater(t, len(held), 59)
		Free(t, held...)
	}
}

func TestAClaimEndsWithItsOwner(t *testing.T) {
	dev := leaktest.Device(t, devices.Heap())
	owner := NewProbe(dev.System())
	claim := Claim(t, dev, 4*MiB, actors.OwnedBy(owner.Pid), actors.AlignedTo(4096))
	require.Zero(t, Must(Alloc(t, claim, 1).Addr()).In(t)%4096)
	Request(t, SpawnPool(t, claim, pool.Config{Size: MiB, Keep: 2}))
	owner.Stop(t)
	AwaitEmpty(t, dev)
	require.ErrorIs(t, ErrorOf(claim.TryAlloc(1)), core.ErrClosed)
}

func TestAClaimWaitsForItsOwnPins(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		claim := Claim(t, dev, 4*MiB)
		b := Alloc(t, claim, 4*MiB)
		require.NoError(t, NewStream(t, claim).Run(Nothing, b))
		Free(t, b)
		Free(t, Must(claim.Alloc(Background, 4*MiB)).In(t))
	})
}

// A workload is jobs that grow, shrink, cancel and die at random, beside plain requests, a pool, and a share with a Min.
type workload struct {
	*testing.T
	dev          *actors.Device
	jobs, failed atomic.Int64
}

func pause(random *rand.Rand) { time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond) }

func (w *workload) job(in *actors.Device, random *rand.Rand) {
	most := int64(1+random.IntN(64)) * MiB
	ctx, cancel := context.WithCancel(Background)
	defer cancel()
	if random.IntN(10) == 0 {
		defer time.AfterFunc(time.Duration(random.IntN(200))*time.Millisecond, cancel).Stop()
	}
	var owner *actor.PID
	if random.IntN(10) == 0 {
		owner = NewProbe(w.dev.System()).Pid
	}
	claim := Claim(w, in, most, actors.OwnedBy(owner))
	var held []actors.Buffer
	for steps, left := random.IntN(12), int(most); steps > 0; steps-- {
		if len(held) > 0 && (left == 0 || random.IntN(4) == 0) {
			left += held[0].Size()
			Free(w, held[0])
			held = held[1:]
			continue
		}
		b, err := claim.Alloc(ctx, 1+random.IntN(left)>>random.IntN(6))
		if err != nil {
			if !errors.Is(err, context.Canceled) {
				assert.ErrorContains(w, err, "youngest")
				w.failed.Add(1)
			}
			break
		}
		held, left = append(held, b), left-b.Size()
		assert.LessOrEqual(w, Stats(w, in).Allocated, Stats(w, in).Limit)
		pause(random)
	}
	if owner != nil {
		w.dev.System().Root.Stop(owner)
	} else {
		Free(w, held...)
	}
	assert.NoError(w, claim.Close(Background))
	w.jobs.Add(1)
}

func (w *workload) run(seed uint64) {
	const least = 16 * MiB
	tenant, guaranteed := Share(w, w.dev, "", 8*MiB, 160*MiB), Share(w, w.dev, "", least, least)
	places := []*actors.Device{w.dev, tenant, Share(w, tenant, "", 0, 96*MiB)}
	frames := SpawnPool(w, tenant, pool.Config{Size: MiB, Keep: 2, Max: 8})
	var all sync.WaitGroup
	for i := range 48 {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		hold := func(b actors.Buffer, err error) {
			if assert.NoError(w, err) {
				pause(random)
				Free(w, b)
			}
			pause(random)
		}
		all.Go(func() {
			for range 5 {
				switch {
				case i == 0:
					hold(guaranteed.TryAlloc(least))
				case i < 5:
					hold(frames.Request(Background))
				case i < 9:
					hold(places[i%3].Alloc(Background, 1+random.IntN(8*MiB)))
				default:
					w.job(places[i%3], random)
				}
			}
		})
	}
	all.Wait()
	require.LessOrEqual(w, Stats(w, w.dev).PeakReserved, int64(256*MiB))
	require.LessOrEqual(w, Stats(w, tenant).PeakAllocated, int64(160*MiB))
}

var seeds = flag.Int("seeds", 2, "how many runs of the random workload")

func TestRandomJobsAllEnd(t *testing.T) {
	for _, maker := range []DeviceMaker{OnHost, OnSim, OnHeap} {
		t.Run(maker.Name, func(t *testing.T) {
			w := new(workload)
			for seed := range *seeds {
				synctest.Test(t, func(t *testing.T) {
					w.T, w.dev = t, leaktest.Device(t, maker.Open(t), actors.WithLimit(256*MiB), actors.WithChecks(nil))
					w.run(uint64(seed))
				})
			}
			t.Logf("%d of %d jobs failed", w.failed.Load(), w.jobs.Load())
			require.LessOrEqual(t, w.failed.Load(), w.jobs.Load()*map[string]int64{"host": 0, "sim": 1, "heap": 5}[maker.Name]/100)
		})
	}
}

func BenchmarkClaim(b *testing.B) {
	cycle := func(b *testing.B, in *actors.Device) {
		for b.Loop() {
			buffer, _ := in.TryAlloc(64 * KiB)
			if buffer.Free() != nil {
				b.Fatal("refused")
			}
		}
	}
	b.Run("plain", func(b *testing.B) { cycle(b, PlainDevice(b, devices.Host())) })
	b.Run("make and close", func(b *testing.B) {
		dev := PlainDevice(b, devices.Host())
		for b.Loop() {
			if claim, err := dev.Claim(MiB); err != nil || claim.Close(Background) != nil {
				b.Fatal("refused")
			}
		}
	})
	for _, others := range []int{100, 10_000} {
		// With a tight limit, what is free does not cover the claim's most, so the bank must be asked.
		for _, tight := range []bool{false, true} {
			b.Run(fmt.Sprintf("request/claims=%d/tight=%t", others, tight), func(b *testing.B) {
				limit, most := int64(others)*4*KiB+16*MiB, int64(MiB)
				dev := PlainDevice(b, devices.Host(), actors.WithLimit(limit))
				for i := range others {
					defer Free(b, Alloc(b, Claim(b, dev, 4*KiB+int64(i)*64), 4*KiB))
				}
				if tight {
					most = limit - 200*KiB
				}
				cycle(b, Claim(b, dev, most))
			})
		}
	}
}

// Each job may need half of the budget, and most need far less. A semaphore would run two at a time.
func TestManyEagerJobsDoNotEndUpOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const length, step = 100 * time.Second, 10 * time.Millisecond
		dev := PlainDevice(t, devices.Host(), actors.WithLimit(256*MiB))
		ctx, cancel := context.WithTimeout(Background, length)
		defer cancel()
		var clients sync.WaitGroup
		var steps atomic.Int64
		for i := range uint64(40) {
			random := rand.New(rand.NewPCG(1, i))
			clients.Go(func() {
				for ctx.Err() == nil {
					claim, held := Claim(t, dev, 128*MiB), []actors.Buffer{}
					for range int(math.Pow(64, random.Float64())) {
						if b, err := claim.Alloc(ctx, 2*MiB-random.IntN(KiB)); err == nil {
							held = append(held, b)
							time.Sleep(5 * step)
							steps.Add(5)
						}
					}
					Free(t, held...)
					assert.NoError(t, claim.Close(Background))
				}
			})
		}
		clients.Wait()
		atOnce := float64(steps.Load()) / float64(length/step)
		t.Log(atOnce)
		require.Greater(t, atOnce, 2.1)
	})
}
