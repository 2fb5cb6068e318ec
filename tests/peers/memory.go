package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/trace"
)

var moreTraces = flag.String("traces", "", "a `glob` of further traces for the memory table")

const simPage = 2 << 20

// countingPager sums the bytes that are committed over a run.
type countingPager struct {
	devices.Device
	devices.Pager
	committed int64
}

func (c *countingPager) Commit(b core.Block) error {
	c.committed += int64(b.Size)
	return c.Pager.Commit(b)
}

func simulate(events []trace.Event, limit int64) (stats core.Stats, committed int64, completed bool) {
	sim := devices.Sim(limit)
	counter := &countingPager{Device: sim, Pager: sim.(devices.Pager)}
	dev, live := must(actors.SpawnDevice(nil, counter)), map[int]actors.Buffer{}
	completed = true
	for _, e := range events {
		if e.Action == trace.Free {
			check(live[e.Slot].Free())
			delete(live, e.Slot)
			continue
		}
		buffer, err := dev.TryAlloc(e.Size)
		if completed = !errors.Is(err, core.ErrOutOfMemory); !completed {
			break
		}
		live[e.Slot] = must(buffer, err)
	}
	for _, buffer := range live {
		check(buffer.Free())
	}
	check(dev.Close(context.Background()))
	return must(dev.Stats(context.Background())), counter.committed, completed
}

func printMemory() {
	fmt.Print("\n### Memory on the simulator, over peak live bytes\n\n")
	fmt.Println("| trace | smallest limit | peak reserved, no limit | committed in all under a limit of 1.05, over that limit |")
	fmt.Println("|---|---|---|---|")
	for _, path := range append(recordedTraces(), must(filepath.Glob(*moreTraces))...) {
		events, peak := loadTrace(path)
		over := func(bytes int64) float64 { return float64(bytes) / float64(peak) }
		// Placement depends on the limit, so a bisection could mislead.
		smallest := (peak + simPage - 1) / simPage * simPage
		for _, _, completed := simulate(events, smallest); !completed; _, _, completed = simulate(events, smallest) {
			smallest += max(peak/10_000/simPage, 1) * simPage
		}
		roomy, _, _ := simulate(events, 16*peak)
		tight, committed, _ := simulate(events, peak*105/100)
		fmt.Printf("| %s | %.4f | %.4f | %.3f |\n",
			traceName(path), over(smallest), over(roomy.PeakReserved), float64(committed)/float64(tight.Limit))
	}
}
