package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
)

var caches = map[string]func() lookup{
	"allot": func() lookup {
		devices.SetProcessLimit(cacheMemory)
		return allotCache(must(actors.SpawnDevice(nil, devices.Host())))
	},
	// The weights are the largest with which otter peaks near that memory too. By default its heap grows to three times its weight.
	"otter": func() lookup { return otterCache(cacheMemory * 33 / 100) },
	"otter-GOMEMLIMIT": func() lookup {
		debug.SetMemoryLimit(cacheMemory * 90 / 100)
		return otterCache(cacheMemory * 66 / 100)
	},
}

// serveLookups is a contestant's whole process. Keys follow Zipf's law, and their values are 4 KiB to 1 MiB, even on a logarithmic scale.
func serveLookups(look lookup) {
	const keys, warming, measured = 50_000, 100_000, 400_000
	random := rand.New(rand.NewPCG(1, 2))
	sizes := make([]int, keys)
	for i := range sizes {
		sizes[i] = int(math.Exp2(12 + 8*random.Float64()))
	}
	popular := rand.NewZipf(random, 1.05, 20, keys-1)
	run := func(lookups int) (hits int) {
		for range lookups {
			if key := int(popular.Uint64()); look(strconv.Itoa(key), sizes[key]) {
				hits++
			}
		}
		return hits
	}
	run(warming)
	before := processorTime()
	hits := run(measured)
	fmt.Println(100*float64(hits)/measured, float64(processorTime()-before)/measured, peakResidentMiB(os.Getpid()))
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkCacheInTheSameMemory(b *testing.B) {
	for _, name := range []string{"allot", "otter", "otter-GOMEMLIMIT"} {
		b.Run("cache="+name, func(b *testing.B) {
			contestant := exec.CommandContext(b.Context(), os.Args[0])
			contestant.Env, contestant.Stderr = append(os.Environ(), "CACHE_CONTESTANT="+name), os.Stderr
			var hits, processor, resident float64
			_, err := fmt.Sscan(string(must(contestant.Output())), &hits, &processor, &resident)
			require.NoError(b, err)
			b.ReportMetric(hits, "hit-%")
			b.ReportMetric(processor, "cpu-ns/lookup")
			b.ReportMetric(resident, "peak-MiB")
		})
	}
}
