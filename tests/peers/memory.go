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

func simulate(events []trace.Event, limit int64) (stats core.Stats, completed bool) {
	dev, live := must(actors.SpawnDevice(nil, devices.Sim(limit))), map[int]actors.Buffer{}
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
	return must(dev.Stats(context.Background())), completed
}

func printMemory() {
	fmt.Print("\n### Memory on the simulator, over peak live bytes\n\n")
	fmt.Println("| trace | smallest limit | peak reserved, no limit |")
	fmt.Println("|---|---|---|")
	for _, path := range append(recordedTraces(), must(filepath.Glob(*moreTraces))...) {
		events, peak := loadTrace(path)
		over := func(bytes int64) float64 { return float64(bytes) / float64(peak) }
		// Placement depends on the limit, so a bisection could mislead.
		smallest := (peak + simPage - 1) / simPage * simPage
		for _, completed := simulate(events, smallest); !completed; _, completed = simulate(events, smallest) {
			smallest += max(peak/10_000/simPage, 1) * simPage
		}
		roomy, _ := simulate(events, 16*peak)
		fmt.Printf("| %s | %.4f | %.4f |\n", traceName(path), over(smallest), over(roomy.PeakReserved))
	}
}
