package main

import (
	"context"
	"strconv"
	"testing"

	"github.com/maypok86/otter/v2"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
)

// cacheMemory is the resident memory that each cache's process may have.
const cacheMemory = 512 << 20

// A lookup reads the first byte of a key's value. On a miss it first makes a value of that size, and writes all of it.
type lookup func(key string, size int) (hit bool)

func allotCache(dev *actors.Device) lookup {
	ctx, entries := context.Background(), must(cache.Spawn(dev, cache.Config{}))
	return func(key string, size int) bool {
		if value, err := entries.Get(ctx, key); err == nil {
			defer value.Free()
			return must(value.Bytes())[0] == 1
		}
		value := must(dev.Alloc(ctx, size))
		fill(must(value.Bytes()))
		check(entries.Put(key, value))
		return false
	}
}

func otterCache(most uint64) lookup {
	entries := otter.Must(&otter.Options[string, []byte]{
		MaximumWeight: most,
		Weigher:       func(_ string, value []byte) uint32 { return uint32(len(value)) },
	})
	return func(key string, size int) bool {
		if value, hit := entries.GetIfPresent(key); hit {
			return value[0] == 1
		}
		value := make([]byte, size)
		fill(value)
		entries.Set(key, value)
		return false
	}
}

func fill(value []byte) {
	value[0] = 1
	for filled := 1; filled < len(value); filled *= 2 {
		copy(value[filled:], value[:filled])
	}
}

func cacheHitTable() table {
	const keys, size = 1024, 4096
	names := make([]string, keys)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	hit := func(b *testing.B, goroutines int, look lookup) {
		for _, key := range names {
			look(key, size)
		}
		share(b, goroutines, func(worker, lookups int) {
			for i := range lookups {
				if !look(names[(worker*97+i)%keys], size) {
					b.Error("a miss")
				}
			}
		})
	}
	t := table{name: "hit", title: "Cache: ns for a hit, its Bytes and its Free"}
	for _, goroutines := range goroutineCounts() {
		r := goroutineRow(goroutines)
		r.contestants = []contestant{
			{"allot", func(b *testing.B) { hit(b, goroutines, allotCache(spawnHost(b))) }},
			{"otter", func(b *testing.B) { hit(b, goroutines, otterCache(cacheMemory)) }},
		}
		t.rows = append(t.rows, r)
	}
	return t
}
