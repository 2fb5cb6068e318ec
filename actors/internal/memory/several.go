package memory

import (
	"cmp"

	"github.com/allot/allot/core"
)

// A Part is one block of a request for several.
type Part struct {
	Spec
	Index int // among the sizes
}

// Plan readies the memory for several blocks, each like spec but for its size. It gives those that need memory, in the order in which
// to Place them.
func (m *Memory) Plan(sizes []int, spec Spec) ([]Part, error) {
	parts := make([]Part, 0, len(sizes))
	var sum int64
	for i, size := range sizes {
		if size > 0 || spec.Most > 0 {
			spec.Size, spec.isPart = size, true
			parts = append(parts, Part{spec, i})
			sum += m.padded(spec)
		}
	}
	if spec.Tenant != 0 {
		m.planApart(parts)
	}
	if !m.isChunked() || spec.Tenant != 0 {
		return parts, nil
	}
	// Near the limit, each part could take a chunk of its own and waste the rest. And where chunks come and go in the background, those of
	// the first parts would lie idle while a later one waits, for another waiter to give back.
	isNearLimit := m.Room()-m.InUse()-spec.Leave-sum < min(sum, int64(len(parts))*growingChunk)
	if isNearLimit || m.driver.info.FreeWaits {
		return m.gather(parts, spec)
	}
	// A part must not waste a large idle chunk whose room the later ones need. A stream's parts may take any, so as not to wait for its work.
	for i := 0; i < len(parts) && spec.Stream == nil; i++ {
		sum -= m.padded(parts[i].Spec)
		parts[i].Leave += sum
	}
	return parts, nil
}

func (m *Memory) padded(spec Spec) int64 {
	size, _ := m.extent(spec)
	return int64(size + spec.Alignment - 1)
}

// gather is Plan with one chunk for all the parts that fit in no hole.
func (m *Memory) gather(parts []Part, like Spec) (_ []Part, err error) {
	m.setTerms(Spec{Stream: like.Stream})
	defer m.setTerms(Spec{})
	var inHoles, others []Part
	var trials []core.Block
	defer func() {
		for _, block := range trials {
			err = cmp.Or(m.counted.Free(block), err)
		}
	}()
	like.Size, like.Most = 0, 0
	for _, part := range parts {
		size, _ := m.extent(part.Spec)
		if block, found := m.placement.growing.AllocInHole(size, part.Alignment); found {
			m.entries.note(block, +1)
			inHoles, trials = append(inHoles, part), append(trials, block)
		} else {
			part.cachedOnly = true
			others = append(others, part)
			like.Size = (like.Size+part.Alignment-1)&-part.Alignment + size
		}
	}
	if len(others) == 0 {
		return parts, nil
	}
	together, err := m.Place(like)
	if err != nil {
		return nil, err
	}
	if m.driver.reserved > m.driver.space()-like.Leave {
		err = m.counted.Flush() // a part could open one of the other idle chunks, whose room must be left
	}
	return append(inHoles, others...), cmp.Or(m.Free(together), err)
}

// planApart keeps a tenant's parts together where that saves room or time: with pages, and where a chunk may come in the background.
func (m *Memory) planApart(parts []Part) {
	later := 0
	for i := len(parts) - 1; i >= 0; i-- {
		parts[i].Left = max(parts[i].Left, parts[i].Size+later)
		parts[i].Ahead = 0
		if m.IsPaged() || m.driver.info.FreeWaits {
			parts[i].Ahead = later
		}
		later += int(m.LeastTaken(parts[i].Spec))
	}
}
