package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/puddle/v2"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/pool"
)

const bufferSize = 64 << 10

// A cycler takes a buffer, calls use if that is not nil, and gives the buffer back, so many times.
type cycler func(times int, use func())

// Each contestant gets a context that can be cancelled, as a server's requests have.
var pools = []struct {
	name string
	make func(b *testing.B, buffers int) cycler
}{
	{"allot", func(b *testing.B, buffers int) cycler {
		ctx := b.Context()
		p := must(pool.Spawn(ctx, spawnHost(b), pool.Config{Size: bufferSize, Keep: buffers}))
		return func(times int, use func()) {
			for range times {
				buffer, err := p.Request(ctx)
				check(err)
				must(buffer.Bytes())[0]++
				if use != nil {
					use()
				}
				check(buffer.Free())
			}
		}
	}},
	{"puddle", func(b *testing.B, buffers int) cycler {
		ctx := b.Context()
		p := must(puddle.NewPool(&puddle.Config[[]byte]{
			Constructor: func(context.Context) ([]byte, error) { return make([]byte, bufferSize), nil },
			Destructor:  func([]byte) {},
			MaxSize:     int32(buffers),
		}))
		b.Cleanup(p.Close)
		for range buffers {
			check(p.CreateResource(ctx))
		}
		return func(times int, use func()) {
			for range times {
				resource, err := p.Acquire(ctx)
				check(err)
				resource.Value()[0]++
				if use != nil {
					use()
				}
				resource.Release()
			}
		}
	}},
	{"channel", func(b *testing.B, buffers int) cycler {
		ctx, idle := b.Context(), filledChannel(buffers)
		return func(times int, use func()) {
			for range times {
				buffer := receive(ctx, idle)
				buffer[0]++
				if use != nil {
					use()
				}
				idle <- buffer
			}
		}
	}},
	{"sync.Pool", func(*testing.B, int) cycler {
		p := sync.Pool{New: func() any { return new([bufferSize]byte) }}
		return func(times int, use func()) {
			for range times {
				buffer := p.Get().(*[bufferSize]byte)
				buffer[0]++
				if use != nil {
					use()
				}
				p.Put(buffer)
			}
		}
	}},
}

func filledChannel(buffers int) chan []byte {
	idle := make(chan []byte, buffers)
	for range buffers {
		idle <- make([]byte, bufferSize)
	}
	return idle
}

func receive(ctx context.Context, from chan []byte) []byte {
	select {
	case buffer := <-from:
		return buffer
	case <-ctx.Done():
		panic(ctx.Err())
	}
}

func goroutineRow(goroutines int) row { return row{name: fmt.Sprintf("goroutines=%d", goroutines)} }

func poolTable() table {
	t := table{name: "pool", title: "Pool: ns for a request, Bytes and the free"}
	for _, goroutines := range goroutineCounts() {
		r := goroutineRow(goroutines)
		for _, p := range pools {
			r.contestants = append(r.contestants, contestant{p.name, func(b *testing.B) {
				cycle := p.make(b, goroutines)
				share(b, goroutines, func(_, times int) { cycle(times, nil) })
			}})
		}
		t.rows = append(t.rows, r)
	}
	return t
}

// With half as many buffers as goroutines, or 8 at most, nearly every request waits.
func exhaustedTable() table {
	t := table{name: "exhausted", title: "Exhausted pool: ns for a cycle"}
	for _, goroutines := range []int{8, 64} {
		for _, work := range []time.Duration{0, 10 * time.Microsecond} {
			r := row{name: fmt.Sprintf("goroutines=%d,work=%v", goroutines, work)}
			for _, p := range pools[:len(pools)-1] { // sync.Pool never waits
				r.contestants = append(r.contestants, contestant{p.name, func(b *testing.B) {
					cycle := p.make(b, min(goroutines/2, 8))
					share(b, goroutines, func(_, times int) { cycle(times, func() { workFor(work) }) })
				}})
			}
			t.rows = append(t.rows, r)
		}
	}
	return t
}

func workFor(work time.Duration) {
	runtime.Gosched() // or no more buffers would be out than there are cores, and the pool would never be exhausted
	if work == 0 {
		return
	}
	for started := time.Now(); time.Since(started) < work; {
		continue
	}
}

func queueTable() table {
	t := table{name: "queue", title: "Queue: ns for a packet's whole cycle, each goroutine writing and reading"}
	for _, goroutines := range goroutineCounts() {
		r := goroutineRow(goroutines)
		r.contestants = []contestant{
			{"allot", func(b *testing.B) {
				ctx := b.Context()
				q := must(pool.SpawnQueue(ctx, spawnHost(b), pool.QueueConfig{Size: bufferSize, Keep: goroutines}))
				share(b, goroutines, func(_, times int) {
					for range times {
						written := must(q.Reserve(ctx, 1))
						must(written.Bytes())[0]++
						check(written.Commit(1))
						read := must(q.Next(ctx))
						must(read.Bytes())[0]++
						check(read.MarkRead())
					}
				})
			}},
			{"two channels", func(b *testing.B) {
				ctx, idle, ready := b.Context(), filledChannel(goroutines), make(chan []byte, goroutines)
				share(b, goroutines, func(_, times int) {
					for range times {
						written := receive(ctx, idle)
						written[0]++
						ready <- written[:1]
						read := receive(ctx, ready)
						read[0]++
						idle <- read
					}
				})
			}},
		}
		t.rows = append(t.rows, r)
	}
	return t
}

func handleTable() table {
	t := table{name: "handles", title: "Handles: ns for a call, over all goroutines, each with a buffer of its own"}
	for name, call := range map[string]func(*actors.Device, actors.Buffer){
		"Bytes":             func(_ *actors.Device, b actors.Buffer) { must(b.Bytes()) },
		"Addr":              func(_ *actors.Device, b actors.Buffer) { must(b.Addr()) },
		"Slice":             func(_ *actors.Device, b actors.Buffer) { must(b.Slice(1, 1)) },
		"TryAlloc and Free": func(dev *actors.Device, _ actors.Buffer) { check(must(dev.TryAlloc(bufferSize)).Free()) },
	} {
		r := row{name: name}
		for _, goroutines := range goroutineCounts() {
			r.contestants = append(r.contestants, contestant{goroutineRow(goroutines).name, func(b *testing.B) {
				dev := spawnHost(b)
				share(b, goroutines, func(_, times int) {
					buffer := must(dev.TryAlloc(bufferSize))
					defer buffer.Free()
					for range times {
						call(dev, buffer)
					}
				})
			}})
		}
		t.rows = append(t.rows, r)
	}
	slices.SortFunc(t.rows, func(a, b row) int { return strings.Compare(a.name, b.name) })
	return t
}
