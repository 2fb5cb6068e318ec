package testkit

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/allot/allot/actors"
)

// A Cache holds buffers that it took by IfSpare, and gives the oldest up under pressure.
type Cache struct {
	mu      sync.Mutex
	held    []actors.Buffer
	Evicted atomic.Int64
}

func NewCache(t testing.TB, dev *actors.Device) *Cache {
	c := new(Cache)
	stop := dev.OnPressure(c.evict)
	t.Cleanup(func() {
		stop()
		c.evict(math.MaxInt64)
	})
	return c
}

// Fill takes all that is spare.
func (c *Cache) Fill(dev *actors.Device, size int) {
	for {
		b, err := dev.TryAlloc(size, actors.IfSpare())
		if err != nil {
			return
		}
		c.mu.Lock()
		c.held = append(c.held, b)
		c.mu.Unlock()
	}
}

func (c *Cache) evict(need int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; need > 0 && len(c.held) > 0; c.held = c.held[1:] {
		need -= int64(c.held[0].Size())
		c.Evicted.Add(int64(c.held[0].Size()))
		_ = c.held[0].Free() // it is live
	}
}
