// Command peers measures allot beside other pools and allocators, and prints the tables of docs/performance.md. It is a
// module of its own, so that users never download a peer. Run it in this folder: go run .
//
// The same cases are Go benchmarks, for benchstat and profiles: go test -run '^$' -bench .
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
)

// A table compares contestants on several kinds of work. The first contestant is ours.
type table struct {
	name, title string
	metrics     []string // ns/op if empty
	rows        []row
}

type row struct {
	name        string
	contestants []contestant
}

type contestant struct {
	name string
	run  func(*testing.B)
}

func tables() []table {
	return []table{
		poolTable(), exhaustedTable(), queueTable(), cacheHitTable(), handleTable(), wholeTable(), allocatorTable(false), allocatorTable(true),
		crowdTable(), collectorTable(), copyTable(), messageTable(),
	}
}

func main() {
	testing.Init()
	rounds := flag.Int("rounds", 5, "measurements of each cell; the median is printed")
	only := flag.String("only", "", "print only the tables whose name matches this `regexp`")
	check(flag.Set("test.benchtime", "300ms"))
	flag.Parse()
	wanted := regexp.MustCompile(*only)

	fmt.Printf("%s, %s/%s, GOMAXPROCS %d, medians of %d. In brackets: our figure over theirs.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), *rounds)
	for _, t := range tables() {
		if wanted.MatchString(t.name) {
			t.print(max(*rounds, 1))
		}
	}
	if wanted.MatchString("memory") {
		printMemory()
	}
}

func (t table) print(rounds int) {
	fmt.Printf("\n### %s\n\n| |", t.title)
	for _, c := range t.rows[0].contestants {
		fmt.Printf(" %s |", c.name)
	}
	fmt.Printf("\n|---|%s\n", slices.Repeat([]byte("---|"), len(t.rows[0].contestants)))
	if t.metrics == nil {
		t.metrics = []string{"ns/op"}
	}
	for _, r := range t.rows {
		// Contestants take turns, so that a noisy moment hits them all.
		results := make([][]testing.BenchmarkResult, len(r.contestants))
		for range rounds {
			for i, c := range r.contestants {
				results[i] = append(results[i], testing.Benchmark(c.run))
			}
		}
		for _, metric := range t.metrics {
			if fmt.Print("| ", r.name); len(t.metrics) > 1 {
				fmt.Print(", ", metric)
			}
			ours := median(results[0], metric)
			fmt.Printf(" | %.0f |", ours)
			for _, theirs := range results[1:] {
				if figure := median(theirs, metric); math.IsNaN(figure) {
					fmt.Print(" not run |")
				} else {
					fmt.Printf(" %.0f (%.3g) |", figure, ours/figure)
				}
			}
			fmt.Println()
		}
	}
}

func median(results []testing.BenchmarkResult, metric string) float64 {
	var figures []float64
	for _, r := range results {
		figure, reported := r.Extra[metric]
		if !reported {
			figure = float64(r.T) / float64(r.N) // NaN for one that was skipped
		}
		figures = append(figures, figure)
	}
	slices.Sort(figures)
	return figures[len(figures)/2]
}

func goroutineCounts() []int { return slices.Compact([]int{1, runtime.GOMAXPROCS(0), 64}) }

// share splits b.N operations among goroutines, and times them.
func share(b *testing.B, goroutines int, work func(worker, operations int)) {
	var group sync.WaitGroup
	b.ResetTimer()
	for worker := range goroutines {
		group.Go(func() { work(worker, (b.N+worker)/goroutines) })
	}
	group.Wait()
	b.StopTimer()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func spawnHost(b *testing.B) *actors.Device {
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	b.Cleanup(func() { check(dev.Close(context.Background())) })
	return dev
}
