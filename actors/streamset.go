package actors

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/allot/allot/internal/lender"
)

// streamSet is what the device actor knows of its streams. Only busy may be touched outside a turn.
type streamSet struct {
	busy    atomic.Int32 // streams with work in flight
	open    map[*Stream]struct{}
	closing bool

	looking   bool
	lookedFor int // this many of the oldest held tries came before the last look
}

// collecting reports whether the oldest held try must stay. Work that has finished, but whose pins are not yet gone,
// must not cause a refusal, so each try stays for one look at the streams.
func (set *streamSet) collecting(desk *lender.Desk) bool {
	if set.lookedFor > 0 || len(set.open) == 0 {
		set.lookedFor = max(set.lookedFor-1, 0)
		return false
	}
	if !set.looking {
		set.looking = true
		go func(streams []*Stream, tries int) {
			for _, s := range streams {
				s.collect()
			}
			desk.Post(func() {
				set.looking, set.lookedFor = false, min(tries, desk.Tries())
				desk.Unsettle()
			})
		}(slices.Collect(maps.Keys(set.open)), desk.Tries())
	}
	return true
}

// closeAll closes the streams that their users left open, and reports whether all are gone.
func (set *streamSet) closeAll() bool {
	if !set.closing {
		set.closing = true
		for s := range set.open {
			go s.beginClose()
		}
	}
	return len(set.open) == 0
}
