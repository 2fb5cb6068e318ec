package device

import (
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
)

// This file is the part of the source for blocks that are only counts. They take room under the limit, and no memory.

// count changes the size that a count has, and gives its memory.
func (s *source) count(want lending.Want, from int) (ledger.Memory, admission.Obstacle, error) {
	spec := specOf(want)
	spec.Size -= from
	attempt := func() error { return s.memory.Count(spec, want.Count == ledger.HeapCount) }
	if err := s.withRoom(&want, int64(max(spec.Size, 0)), attempt); err != nil {
		obstacle, err := s.obstacle(want, err)
		return ledger.Memory{Block: core.Block{Size: from}, Count: want.Count}, obstacle, err
	}
	return ledger.Memory{Block: core.Block{Size: want.Size}, Count: want.Count}, admission.None, nil
}

// countAll is TakeAll for counts. want.Size is their sum.
func (s *source) countAll(want lending.Want, sizes []int, into []ledger.Memory) (admission.Obstacle, error) {
	for i, size := range sizes {
		into[i] = ledger.Memory{Block: core.Block{Size: size}, Count: want.Count}
	}
	_, obstacle, err := s.count(want, 0)
	return obstacle, err
}
