package cache_test

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

var traces = flag.String("traces", "", "a glob of gzipped CSV files with a header, and a key and a size in each row")

// BenchmarkHits replays traces on a device that has only a cache, whose index counts too.
func BenchmarkHits(b *testing.B) {
	for _, path := range Must(filepath.Glob(*traces)).In(b) {
		rows := Must(csv.NewReader(Must(gzip.NewReader(bytes.NewReader(Must(os.ReadFile(path)).In(b)))).In(b)).ReadAll()).In(b)[1:]
		for _, limit := range []int64{12 * MiB, 128 * MiB} {
			b.Run(fmt.Sprintf("%s/%dMiB", filepath.Base(path), limit/MiB), func(b *testing.B) {
				for b.Loop() {
					b.ReportMetric(100*replay(b, rows, limit), "%hits")
				}
			})
		}
	}
}

func replay(b *testing.B, rows [][]string, limit int64) float64 {
	dev := PlainDevice(b, devices.Host(), actors.WithLimit(limit))
	c := spawn(b, dev, cache.Config{})
	for _, row := range rows {
		entry, err := c.TryGet(row[0])
		if err == nil {
			err = entry.Free()
		} else if entry, err = dev.Alloc(Background, Must(strconv.Atoi(row[1])).In(b)); err == nil {
			err = c.Put(row[0], entry)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	return float64(stats(b, c).Hits) / float64(len(rows))
}

// BenchmarkCollection gives the time of a collection beside so many entries.
func BenchmarkCollection(b *testing.B) {
	for _, count := range []int{0, 1_000_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			dev := PlainDevice(b, devices.Host())
			fill(b, spawn(b, dev, cache.Config{}), dev, count, 64)
			for b.Loop() {
				runtime.GC()
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc)/float64(max(count, 1)), "heap-B/entry")
		})
	}
}
