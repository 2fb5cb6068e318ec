package link

import (
	"maps"
	"sync"
	"time"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

// poolBooks is what a link knows of the buffers and requests of the pools on it. It has a lock of its own, since a pool's
// turn reads the books.
type poolBooks struct {
	mu      sync.Mutex
	keys    map[ledger.Key]struct{} // the buffers that the pools have from the device
	open    map[uint64]int          // by pool: its requests that have no answer yet
	waiters int                     // the device's, at the last renewal
	ownThen map[uint64]int          // a copy of open, from that renewal
}

func (p *poolBooks) asking(pool uint64, change int) {
	if pool == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[pool] += change
	if p.open[pool] == 0 {
		delete(p.open, pool)
	}
}

func (p *poolBooks) took(granted []*messages.Handle) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range granted {
		p.keys[ledger.Key(h.GetKey())] = struct{}{}
	}
}

func (p *poolBooks) gaveBack(key ledger.Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.keys, key)
}

func (p *poolBooks) held() map[ledger.Key]struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.keys)
}

// countWaiters asks how many wait at the device.
func (s *session) countWaiters() {
	s.post(untimed, &messages.GetStats{Id: s.newID()}, func(a message, _ error) {
		stats, _ := a.(*messages.Stats)
		p := &s.pools
		p.mu.Lock()
		defer p.mu.Unlock()
		p.waiters, p.ownThen = int(stats.GetDevice().GetWaiters()), maps.Clone(p.open)
	})
}

// NeedsBack implements backend.Backend. A link knows only how many requests waited at the device at the last renewal. If
// any was not the pool's own, the link assumes that it is older than the pool's next waiter.
func (s *session) NeedsBack(pool uint64, _ time.Time) bool {
	p := &s.pools
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiters > p.ownThen[pool]
}
