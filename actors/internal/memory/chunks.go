package memory

import (
	"cmp"

	"github.com/allot/allot/core"
)

// This file is for devices without pages. There a request can fit by its bytes and find no room, again and again while it waits. Such an
// attempt must take no chunk and give none back: that is slow, and would undo the work of other waiters, who would then undo its own.

// allocInChunks looks only in the chunks in use, if the limit has no room for another.
func (p *placement) allocInChunks(size, alignment int) (core.Block, error) {
	if t := &p.tenancy; t.Tenant != 0 {
		p.driver.mostChunk, p.driver.leastChunk = 0, 0
		return p.growing.AllocApart(t.Tenant, size, alignment, t.MostCost, t.Ahead, t.Left)
	}
	if room := p.roomForChunks(); int64(size) <= room {
		p.driver.mostChunk = room
		if p.cachedOnly {
			p.driver.mostChunk = 1 // too small for any chunk; 0 would mean no bound
		}
		return p.controls.AllocAligned(size, alignment)
	}
	if block, found := p.growing.AllocInHole(size, alignment); found {
		return block, nil
	}
	return core.Block{}, core.ErrOutOfMemory
}

func (p *placement) roomForChunks() int64 {
	return p.driver.space() - p.controls.InUse() - max(p.leave-p.entries.Idle(), 0)
}

// allocBesideRoom places a block only if the limit then still has room for a chunk of leave bytes. It makes at most two attempts.
func (m *Memory) allocBesideRoom(size, alignment int, leave int64) (core.Block, error) {
	p := m.placement
	p.leave = leave + m.BusyBytes()
	defer func() { p.leave = 0 }()
	for isLast := false; ; isLast = true {
		inUse := m.InUse()
		block, err := m.alloc(size, 0, alignment)
		if err != nil || m.InUse() == inUse || p.roomForChunks() >= 0 {
			return block, err
		}
		// It was put in an idle chunk that is too large. That goes back, unless stream work still uses it.
		if err := m.Free(block); err != nil || isLast {
			return core.Block{}, cmp.Or(err, core.ErrOutOfMemory)
		}
		if err := m.counted.Flush(); err != nil {
			return core.Block{}, err
		}
	}
}
