package device

import (
	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
)

// tenants is a source as a lending.Tenants.
type tenants source

func (t *tenants) Measure(size, alignment, most int, count ledger.Count) (extent, worst int64) {
	if count != ledger.NoCount {
		return int64(size), int64(size)
	}
	if last, asked := &t.measured, [...]int{size, max(alignment, 1), most}; last.asked != asked {
		spec := memory.Spec{Size: size, Alignment: asked[1], Most: most}
		*last = measurement{asked, t.memory.LeastTaken(spec), t.memory.WorstTaken(spec)}
	}
	return t.measured.extent, t.measured.worst
}

// A measurement is the last answer of Measure, which each request needs several times.
type measurement struct {
	asked         [3]int
	extent, worst int64
}

func (t *tenants) Footprint(slot uint32) (footprint, largestGap int64) {
	return t.memory.Footprint(slot)
}

func (t *tenants) Vacate(vacated core.Block, budget uint64) { t.memory.Vacate(vacated, budget) }

func (t *tenants) BeginMove(old *ledger.Block, want lending.Want) (lending.Move, ledger.Memory, admission.Obstacle, error) {
	s := (*source)(t)
	var move *memory.Move
	err := s.withRoom(&want, want.MostCost, func() (err error) {
		move, err = t.memory.BeginMove(old.Memory.Block, specOf(want))
		return err
	})
	if err != nil {
		obstacle, err := s.obstacle(want, err)
		return nil, ledger.Memory{}, obstacle, err
	}
	s.note(logFree, old.Memory.Addr, old.Size)
	s.note(logAllocate, move.New.Addr, want.Size)
	return move, ledger.Memory{Block: move.New}, admission.None, nil
}
