package device

import (
	"github.com/allot/allot/actors/internal/caching"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/shell"
)

// This file joins a device to its caches.

// OpenCache is cache.Spawn.
func (d *Device) OpenCache(config caching.Config) (*caching.Cache, error) {
	s := d.source
	return caching.Open(d.Scope, func(state *shell.State) *caching.Caches {
		if s.caches == nil {
			s.caches = caching.New(state, s.memory, s.post)
		}
		return s.caches
	}, config)
}

// withRoom makes an attempt to get size bytes, for which idle entries give way.
func (s *source) withRoom(want *lending.Want, size int64, attempt func() error) error {
	if s.caches == nil {
		return attempt()
	}
	inAHole := want.Tenant == 0 && want.Count == ledger.NoCount && (want.Most == 0 || !s.memory.IsPaged()) && !want.Holds
	need := caching.Need{Size: size, Tenant: want.Tenant, InAHole: inAHole, Try: want.Try, Spare: want.Spare}
	if want.Tenant == 0 { // a tenant's MostCost sees to that
		need.Leave = want.Leave
	}
	return s.caches.WithRoom(need, attempt)
}

// padded gives the most that a block takes, wherever it lies.
func (s *source) padded(want *lending.Want, size int) int64 {
	spec := specOf(*want)
	spec.Size = size
	if s.memory.IsPaged() {
		return s.memory.LeastTaken(spec)
	}
	return s.memory.WorstTaken(spec)
}
