package entries

import (
	"iter"
	"math"
)

// This file says which entry goes. It is S3-FIFO (Yang and others, SOSP 2023), in which a hit only raises a small count, and so needs
// no turn.
//
// A new entry is on probation, in a queue that has a tenth of the bytes. If it was used by the time it comes to the head, it moves to
// the main queue. Otherwise it goes, and its hash is remembered as a ghost. A key that comes back while it is a ghost skips probation.
// In the main queue an entry goes round again for each use that it has left.

const (
	mostUses      = 3
	probationPart = 10
	// A search for a victim gives so many entries another chance, and then takes the next whatever its uses, to keep turns short.
	mostChances = 2048
)

type queue uint8

const (
	inNoQueue queue = iota
	onProbation
	inMain
)

// Policy orders the entries of a table.
type Policy struct {
	Table *Table

	lines [inMain + 1]Line
	bytes [inMain + 1]int64

	ghosts     []ghost // oldest first
	haunted    map[uint64]uint32
	ghostBytes int64
	lastGhost  uint32
}

type ghost struct {
	hash   uint64
	cost   uint32
	number uint32 // tells it from a later ghost of the same key
}

// Offer lets an entry be a victim. One that was withheld goes back to the queue that it was in.
func (p *Policy) Offer(id ID) {
	e := p.Table.At(id)
	if e.queue == inNoQueue {
		e.queue = onProbation
		if _, isGhost := p.haunted[e.hash]; isGhost {
			delete(p.haunted, e.hash)
			e.queue = inMain
		}
	}
	if !p.lines[e.queue].Has(id) {
		p.lines[e.queue].Join(id)
		p.bytes[e.queue] += e.Cost()
	}
}

// Withhold undoes Offer.
func (p *Policy) Withhold(id ID) {
	if e := p.Table.At(id); p.lines[e.queue].Leave(id) {
		p.bytes[e.queue] -= e.Cost()
	}
}

// Victim gives the entry that should go next, or 0. It stays until Withhold or Evicted.
func (p *Policy) Victim() ID {
	for chances := 0; ; chances++ {
		from := inMain
		if p.bytes[onProbation]*probationPart > p.bytes[onProbation]+p.bytes[inMain] || p.lines[inMain].Len() == 0 {
			from = onProbation
		}
		id := p.lines[from].First()
		if id == 0 {
			return 0
		}
		e := p.Table.At(id)
		uses := e.uses.Load()
		if uses == 0 || chances == mostChances {
			return id
		}
		p.Withhold(id)
		if from == onProbation {
			uses = 1
		}
		e.uses.Store(uses - 1)
		e.queue = inMain
		p.Offer(id)
	}
}

// Evicted is Withhold for an entry that goes for lack of room.
func (p *Policy) Evicted(id ID) {
	e := p.Table.At(id)
	p.Withhold(id)
	if e.queue == onProbation {
		p.addGhost(e)
	}
	e.queue = inNoQueue
	e.uses.Store(0)
}

// addGhost remembers as many bytes of ghosts as there are of entries.
func (p *Policy) addGhost(e *Entry) {
	if p.haunted == nil {
		p.haunted = map[uint64]uint32{}
	}
	p.lastGhost++
	added := ghost{e.hash, uint32(min(e.Cost(), math.MaxUint32)), p.lastGhost}
	p.ghosts, p.haunted[e.hash] = append(p.ghosts, added), added.number
	p.ghostBytes += int64(added.cost)
	for i := 0; i < mostChances && p.ghostBytes > p.bytes[onProbation]+p.bytes[inMain]+int64(added.cost); i++ {
		oldest := p.ghosts[0]
		p.ghosts, p.ghostBytes = p.ghosts[1:], p.ghostBytes-int64(oldest.cost)
		if p.haunted[oldest.hash] == oldest.number {
			delete(p.haunted, oldest.hash)
		}
	}
}

// Candidates yields the entries that were offered, about in the order in which they would go.
func (p *Policy) Candidates() iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for i := range p.lines {
			for id := p.lines[i].First(); id != 0; id = p.lines[i].After(id) {
				if !yield(id) {
					return
				}
			}
		}
	}
}

// IsEmpty reports that there is no victim.
func (p *Policy) IsEmpty() bool { return p.lines[onProbation].Len()+p.lines[inMain].Len() == 0 }
