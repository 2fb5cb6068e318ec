package tests

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

const churnLimit = 256 * MiB

// A churn frees at random, allocates and fills, with the live bytes at some part of the limit.
type churn struct {
	dev          *actors.Device
	cache        *cache.Cache // gets the buffers in place of a Free, unless it is nil
	full         float64
	least, most  float64
	random       *rand.Rand
	live         []actors.Buffer
	held, cached int
}

func (c *churn) run(b testing.TB, bytes int) {
	for bytes > 0 {
		size := int(c.least * math.Pow(c.most/c.least, c.random.Float64()))
		for float64(c.held+size) > c.full*churnLimit {
			i := c.random.IntN(len(c.live))
			c.held -= c.live[i].Size()
			if c.cached++; c.cache == nil {
				Free(b, c.live[i])
			} else {
				require.NoError(b, c.cache.Put(fmt.Sprint(c.cached), c.live[i]))
			}
			c.live = slices.Delete(c.live, i, i+1)
		}
		buffer := Alloc(b, c.dev, size)
		clear(Must(buffer.Bytes()).In(b))
		c.live, c.held, bytes = append(c.live, buffer), c.held+size, bytes-size
	}
}

// BenchmarkNearTheLimit measures once the pages have had time to scatter. With room to spare, as many bytes are live under a higher limit.
func BenchmarkNearTheLimit(b *testing.B) {
	for _, sizes := range [][2]float64{{32 * KiB, 4 * MiB}, {64 * KiB, 64 * MiB}} {
		for _, room := range []string{"spare", "full", "cache"} {
			b.Run(fmt.Sprintf("most=%vMiB/room=%s", sizes[1]/MiB, room), func(b *testing.B) {
				limit := int64(churnLimit)
				if room == "spare" {
					limit *= 4
				}
				c := &churn{dev: PlainDevice(b, devices.Host(), actors.WithLimit(limit)), full: 0.97, least: sizes[0], most: sizes[1], random: rand.New(rand.NewPCG(1, 2))}
				if room == "cache" {
					c.cache = Must(cache.Spawn(c.dev, cache.Config{})).In(b)
				}
				c.run(b, 20*churnLimit)
				b.SetBytes(4 * churnLimit)
				for b.Loop() {
					c.run(b, 4*churnLimit)
				}
				Free(b, c.live...)
			})
		}
	}
}

func BenchmarkRefusal(b *testing.B) {
	dev := PlainDevice(b, devices.Host(), actors.WithLimit(64*MiB))
	defer Free(b, Alloc(b, dev, 30*MiB, actors.Tagged("one")), Alloc(b, dev, 30*MiB, actors.Tagged("other")))
	b.Run("granted", func(b *testing.B) { allocAndFree(b, dev, 64*KiB) })
	b.Run("refused", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if _, err := dev.TryAlloc(8 * MiB); err == nil {
				b.Fatal("it was granted")
			}
		}
	})
}

// BenchmarkPlainBesideTenants has 16 goroutines ask the device itself.
func BenchmarkPlainBesideTenants(b *testing.B) {
	for _, beside := range []string{"nothing", "shares", "claims", "cache"} {
		b.Run("beside="+beside, func(b *testing.B) {
			dev := PlainDevice(b, devices.Host(), actors.WithLimit(GiB))
			switch beside {
			case "shares":
				defer Free(b, Alloc(b, Share(b, dev, "", 16*MiB, 64*MiB), MiB))
			case "claims":
				defer Free(b, Alloc(b, Claim(b, dev, 128*MiB), MiB))
			case "cache":
				entries := Must(cache.Spawn(dev, cache.Config{})).In(b)
				for i := range 1024 {
					require.NoError(b, entries.Put(fmt.Sprint(i), Alloc(b, dev, MiB)))
				}
			}
			b.SetParallelism(max(16/runtime.GOMAXPROCS(0), 1))
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if buffer, err := dev.TryAlloc(64 * KiB); err != nil || buffer.Free() != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}
