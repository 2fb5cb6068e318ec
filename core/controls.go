package core

// This file is the door between core and the device actor.
//
// The problem: the actor needs more of Paged and Growing than a program does, and those calls change with the actor. As methods of
// exported types they could never change again, and core may not import a package under internal/.
//
// The rule: those calls are the exported methods of unexported types. A constructor hands such a value to the Pager or Allocator
// below it, if that has a method TakeControls. The actor's package memory has one, and makes the calls through interfaces of its own.

type pagedControls struct {
	*Paged
	spaceControls
}

type growingControls struct {
	*Growing
	spaceControls
}

// spaceControls has the calls that are the same for both allocators.
type spaceControls struct{ of *space }

func (a *Paged) controls() *pagedControls     { return &pagedControls{a, spaceControls{a.space}} }
func (a *Growing) controls() *growingControls { return &growingControls{a, spaceControls{a.space}} }

// handOver gives an allocator's controls to the layer below it, if that layer takes them.
func handOver(below, controls any) {
	if taker, takes := below.(interface{ TakeControls(any) }); takes {
		taker.TakeControls(controls)
	}
}

// Avoid keeps an allocator away from memory that is free, but that queued work, such as a GPU kernel, still uses. Given a range,
// placing returns its first part in which no block may be placed, and returning its first part that may not be given back. Each
// returns the zero Block if there is no such part, and nil avoids nothing. Avoided memory can cause ErrOutOfMemory, and Flush and
// Trim leave it alone.
func (c spaceControls) Avoid(placing, returning func(Block) Block) {
	c.of.unplaceable, c.of.unreturnable = placing, returning
}

// Walk visits what lies above or below a live block, nearest first, until visit gives false or the chunk or region ends. What is neither
// live nor a hole is kept for one tenant, or for one block to grow into.
func (c spaceControls) Walk(from Block, up bool, visit func(next Block, isLive, isHole bool) bool) {
	s := c.of
	for r := s.live.find(&s.segments, from); r != 0; {
		if up {
			r = s.segments.at(r).next
		} else {
			r = s.segments.at(r).prev
		}
		on := s.segments.at(r).list
		if r == 0 || !visit(s.segments.at(r).block(), on == inUse && !s.isGap(r), on == front || on == back) {
			return
		}
	}
}
