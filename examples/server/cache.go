package main

import (
	"crypto/sha256"
	"errors"
	"io"
	"math"
	"sync"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/core"
)

// The cache's index is on the Go heap, outside the budget, so the number of entries has a bound of its own.
const mostEntries = 1 << 16

type cacheKey struct {
	tenant string
	digest [sha256.Size]byte
}

// A cache keeps results in the memory that no request needs, and frees the oldest results when a request needs their room.
type cache struct {
	dev     *actors.Device
	entries sync.Map      // of actors.Buffer, by cacheKey
	order   chan cacheKey // oldest first
	stop    func()
}

func newCache(dev *actors.Device) *cache {
	c := &cache{dev: dev, order: make(chan cacheKey, mostEntries)}
	c.stop = dev.OnPressure(c.evict)
	return c
}

// get returns a reader of the entry, or nil if there is none. The reader has its own handle, so an eviction does not disturb it.
func (c *cache) get(key cacheKey) *bufferio.Reader {
	entry, found := c.entries.Load(key)
	if !found {
		return nil
	}
	reader, _ := bufferio.NewReader(entry.(actors.Buffer)) // nil if it has just been evicted
	return reader
}

// put stores a copy of result, if there is spare memory. It must copy, because result's buffers belong to the request's claim,
// which closes when the request ends.
func (c *cache) put(key cacheKey, result *bufferio.Spool) {
	entry, err := c.dev.TryAlloc(int(result.Size()), actors.IfSpare(), actors.Tagged("cache"))
	if errors.Is(err, core.ErrOutOfMemory) && c.evictOldest() > 0 { // in a full cache, the newest result replaces the oldest
		entry, err = c.dev.TryAlloc(int(result.Size()), actors.IfSpare(), actors.Tagged("cache"))
	}
	if err != nil {
		return
	}
	if !fill(entry, result) || !c.add(key, entry) {
		_ = entry.Free() // cannot fail: nobody else has this handle
	}
}

func fill(entry actors.Buffer, from io.ReaderAt) bool {
	bytes, err := entry.Bytes()
	if err == nil {
		_, err = from.ReadAt(bytes, 0)
	}
	return err == nil
}

func (c *cache) add(key cacheKey, entry actors.Buffer) bool {
	if _, known := c.entries.LoadOrStore(key, entry); known {
		return false
	}
	for {
		select {
		case c.order <- key:
			return true
		default:
			c.evictOldest()
		}
	}
}

func (c *cache) evictOldest() (freed int64) {
	select {
	case key := <-c.order:
		found, _ := c.entries.LoadAndDelete(key)
		entry := found.(actors.Buffer)
		_ = entry.Free() // cannot fail: only the goroutine that took the key frees its entry
		return int64(entry.Size())
	default:
		return 0
	}
}

func (c *cache) evict(need int64) {
	for freed := int64(1); need > 0 && freed > 0; need -= freed {
		freed = c.evictOldest()
	}
}

func (c *cache) close() {
	c.stop()
	c.evict(math.MaxInt64)
}
