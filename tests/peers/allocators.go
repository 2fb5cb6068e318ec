package main

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"modernc.org/memory"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/internal/trace"
)

// A replayer runs events that end with nothing live. Several goroutines may call it at once.
type replayer func(events []trace.Event, slots int, touch bool)

var allocators = []struct {
	name string
	make func(*testing.B) replayer
}{
	{"allot", func(b *testing.B) replayer { return deviceReplayer(spawnHost(b)) }},
	{"make", func(*testing.B) replayer {
		return sliceReplayer(func(size int) []byte { return make([]byte, size) }, func([]byte) {})
	}},
	{"glibc", cAllocator("libc.so.6")},
	{"mimalloc", cAllocator("libmimalloc.so.2")},
	{"modernc", func(b *testing.B) replayer {
		var mu sync.Mutex
		var a memory.Allocator
		b.Cleanup(func() { check(a.Close()) })
		return sliceReplayer(func(size int) []byte {
			mu.Lock()
			defer mu.Unlock()
			return must(a.Malloc(size))
		}, func(p []byte) {
			mu.Lock()
			defer mu.Unlock()
			check(a.Free(p))
		})
	}},
}

func touchPages(p []byte) {
	for i := 0; i < len(p); i += 4096 {
		p[i] = 1
	}
}

func sliceReplayer(take func(size int) []byte, give func([]byte)) replayer {
	return func(events []trace.Event, slots int, touch bool) {
		live := make([][]byte, slots)
		for _, e := range events {
			if e.Action == trace.Free {
				give(live[e.Slot])
				live[e.Slot] = nil
			} else if live[e.Slot] = take(e.Size); touch {
				touchPages(live[e.Slot])
			}
		}
	}
}

func deviceReplayer(dev *actors.Device) replayer {
	return func(events []trace.Event, slots int, touch bool) {
		live := make([]actors.Buffer, slots)
		for _, e := range events {
			if e.Action == trace.Free {
				check(live[e.Slot].Free())
				continue
			}
			live[e.Slot] = must(dev.TryAlloc(e.Size))
			if p := must(live[e.Slot].Bytes()); touch {
				touchPages(p)
			}
		}
	}
}

func recordedTraces() (paths []string) {
	return append(must(filepath.Glob("../../examples/replay/*.csv.gz")), must(filepath.Glob("../testdata/*.csv.gz"))...)
}

func traceName(path string) string { return strings.TrimSuffix(filepath.Base(path), ".csv.gz") }

func loadTrace(path string) ([]trace.Event, int64) {
	events, peak, err := trace.Load(bytes.NewReader(must(os.ReadFile(path))))
	check(err)
	return events, peak
}

// fitted scales a trace's sizes, and drops the buffers after a volume, so that a pass of the slowest takes seconds.
func fitted(events []trace.Event) (kept []trace.Event) {
	const scale, volume = 16, 4 << 30
	total, live := 0, map[int]bool{}
	for _, e := range events {
		e.Size = (e.Size + scale - 1) / scale
		if e.Action == trace.Allocate {
			total += e.Size
			live[e.Slot] = total <= volume
		}
		if live[e.Slot] {
			kept = append(kept, e)
		}
	}
	return kept
}

// mix keeps some buffers live and replaces one at random, with sizes from 256 B to 4 MiB, even on a logarithmic scale.
func mix(seed uint64, live, count int) (events []trace.Event) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range count + live {
		slot := i % live
		if i >= live && i < count {
			slot = random.IntN(live)
		}
		if i >= live {
			events = append(events, trace.Event{Action: trace.Free, Slot: slot})
		}
		if i < count {
			events = append(events, trace.Event{Action: trace.Allocate, Slot: slot, Size: int(math.Exp2(8 + 14*random.Float64()))})
		}
	}
	return events
}

func allocatorRow(name string, touch bool, load func() [][]trace.Event) row {
	r, load := row{name: name}, sync.OnceValue(load)
	for _, a := range allocators {
		r.contestants = append(r.contestants, contestant{a.name, func(b *testing.B) { replayAll(b, a.make(b), load(), touch) }})
	}
	return r
}

func wholeTable() table {
	t := table{name: "whole", title: "Allocators, bare, on whole traces at full size: ns for an event"}
	for _, path := range recordedTraces() {
		r := allocatorRow(traceName(path), false, func() [][]trace.Event {
			events, _ := loadTrace(path)
			return [][]trace.Event{events}
		})
		// It would clear terabytes.
		r.contestants = slices.DeleteFunc(r.contestants, func(c contestant) bool { return c.name == "make" })
		t.rows = append(t.rows, r)
	}
	return t
}

func allocatorTable(touch bool) table {
	t := table{name: "bare", title: "Allocators, bare, on scaled traces and the mix: ns for an event"}
	if touch {
		t = table{name: "touching", title: "Allocators, touching each page once, on scaled traces and the mix: ns for an event"}
	}
	add := func(name string, load func() [][]trace.Event) {
		t.rows = append(t.rows, allocatorRow(name, touch, load))
	}
	for _, path := range recordedTraces() {
		add(traceName(path), func() [][]trace.Event {
			events, _ := loadTrace(path)
			return [][]trace.Event{fitted(events)}
		})
	}
	for _, goroutines := range goroutineCounts() {
		const live, count = 512, 16384 // in all
		add("mix,"+goroutineRow(goroutines).name, func() (each [][]trace.Event) {
			for seed := range uint64(goroutines) {
				each = append(each, mix(seed, max(live/goroutines, 1), count/goroutines))
			}
			return each
		})
	}
	return t
}

// replayAll gives each list of events a goroutine, and times passes after a first that warms the allocator.
func replayAll(b *testing.B, replay replayer, each [][]trace.Event, touch bool) {
	all := slices.Concat(each...)
	slots := 1 + slices.MaxFunc(all, func(x, y trace.Event) int { return x.Slot - y.Slot }).Slot
	pass := func() {
		var group sync.WaitGroup
		for _, events := range each {
			group.Go(func() { replay(events, slots, touch) })
		}
		group.Wait()
	}
	for pass(); b.Loop(); {
		pass()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(all)), "ns/op")
}
