package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/allot/allot/actors"
)

const crowd = 1_000_000

func smallSize(random *rand.Rand) int { return 256 + random.IntN(4096) }

func hold(b *testing.B, dev *actors.Device, random *rand.Rand, count int) []actors.Buffer {
	live := make([]actors.Buffer, count)
	for i := range live {
		live[i] = must(dev.TryAlloc(smallSize(random)))
	}
	b.Cleanup(func() {
		for _, buffer := range live {
			check(buffer.Free())
		}
	})
	return live
}

func crowdTable() table {
	t := table{name: "crowd", title: "Many live buffers: ns for an alloc and a free"}
	for _, r := range []row{{name: "newest"}, {name: "random"}} {
		anywhere := r.name == "random"
		for _, count := range []int{crowd, 1000} {
			r.contestants = append(r.contestants, contestant{fmt.Sprintf("live=%d", count), func(b *testing.B) {
				dev, random := spawnHost(b), rand.New(rand.NewPCG(1, 0))
				live := hold(b, dev, random, count)
				replace := func(i int) {
					check(live[i].Free())
					live[i] = must(dev.TryAlloc(smallSize(random)))
				}
				for range count { // leaves holes, as a long run does
					replace(random.IntN(count))
				}
				for victim := 0; b.Loop(); replace(victim) {
					if anywhere {
						victim = random.IntN(count)
					}
				}
			}})
		}
		t.rows = append(t.rows, r)
	}
	return t
}

func heapBytes() int {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc)
}

func collectorTable() table {
	r := row{name: "runtime.GC"}
	for _, count := range []int{crowd, 0} {
		r.contestants = append(r.contestants, contestant{fmt.Sprintf("live=%d", count), func(b *testing.B) {
			hold(b, spawnHost(b), rand.New(rand.NewPCG(1, 0)), count)
			bytes := heapBytes()
			for b.Loop() {
				runtime.GC()
			}
			b.ReportMetric(float64(bytes), "heap-bytes")
		}})
	}
	return table{"collector", "The garbage collector, with the program's own slice of handles", []string{"ns/op", "heap-bytes"}, []row{r}}
}

func copyTable() table {
	t := table{name: "copy", title: "Host Copy: ns"}
	for _, size := range []int{1 << 20, 16 << 20, 256 << 20} {
		between := func(move func(b *testing.B, dst, src actors.Buffer)) func(*testing.B) {
			return func(b *testing.B) {
				dev := spawnHost(b)
				dst, src := must(dev.TryAlloc(size, actors.Zeroed())), must(dev.TryAlloc(size, actors.Zeroed()))
				move(b, dst, src)
				check(dst.Free())
				check(src.Free())
			}
		}
		t.rows = append(t.rows, row{fmt.Sprintf("MiB=%d", size>>20), []contestant{
			{"allot", between(func(b *testing.B, dst, src actors.Buffer) {
				for b.Loop() {
					check(actors.Copy(b.Context(), dst, src))
				}
			})},
			{"copy", between(func(b *testing.B, dst, src actors.Buffer) {
				for to, from := must(dst.Bytes()), must(src.Bytes()); b.Loop(); {
					copy(to, from)
				}
			})},
		}})
	}
	return t
}
