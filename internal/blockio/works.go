package blockio

import (
	"cmp"
	"slices"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/slots"
	"github.com/allot/allot/internal/transfer"
)

// This file tracks which stream work pins which blocks.
//
// The problem: a program that runs ahead of its GPU frees buffers that queued kernels still use. If that memory had to wait
// for the kernels, the program would need far more of it.
//
// The rule: a freed block that only one stream's work still pins may be lent again at once, to a request on that same
// stream. The new block inherits the last of that work as its first step. Later work on the stream comes after it anyway,
// and every other use waits for the step.
//
// For example, kernel K on stream S uses buffer A, and A is freed. An Alloc with OnStream(S) gets A's memory as buffer B. A
// kernel on S can name B at once, and B.Bytes waits for K.

// Works is one actor's record of stream work. Only turns use it.
type Works struct {
	blocks  *Blocks
	pinned  map[*handle.Work]*pinned
	uses    slots.List[use]                 // by block
	spoiled map[ledger.BlockID]*handle.Work // nil while there is none; see spoiled.go

	freed     []freed                     // few streams have any
	releasing map[request.Stream]struct{} // those for which a request may be waiting
}

// pinned is the blocks of one work, and what waits for its end.
type pinned struct {
	named, asStep []ledger.BlockID
	then          []func()
	isAbandoned   bool // the work has failed, but may go on, so it keeps its blocks for good
}

// freed is the blocks that have no handle left, and that only the work of one stream still pins.
type freed struct {
	stream request.Stream // nil while there are none
	blocks []ledger.BlockID
}

// freedOn gives nil if there are none.
func (ws *Works) freedOn(stream request.Stream) *freed {
	for i := range ws.freed {
		if ws.freed[i].stream == stream {
			return &ws.freed[i]
		}
	}
	return nil
}

// A use is the stream work on one block.
type use struct {
	// These say which bytes it has named; see name.
	spans    []span // oldest first
	alike    [2]*handle.Work
	from, to int

	last     *handle.Work
	pins     uint32
	inFreed  uint32 // one more than the block's index in its stream's freed, or 0
	inAsStep uint32 // its index in the blocks of the step that it has inherited
	mayWrite bool   // some work has named the block other than as the source of a copy
	mixed    bool   // the works are on several streams, or not in order, so last may end before another
}

// useAt is for a block that some work has used.
func (ws *Works) useAt(id ledger.BlockID) *use { return ws.uses.At(uint32(id)) }

func (ws *Works) of(w *handle.Work) *pinned {
	of := ws.pinned[w]
	if of == nil {
		of = new(pinned)
		ws.pinned[w] = of
		ws.blocks.books.Table.Works.Add(1)
	}
	return of
}

func (ws *Works) use(id ledger.BlockID, w *handle.Work) {
	u := ws.uses.Reach(uint32(id))
	if u.pins > 0 && u.last != w && (u.last.Stream != w.Stream || u.last.Number.Load() == 0) {
		u.mixed = true
	}
	u.last = w
	u.pins++
}

// Pin is handle.Pinner's PinFor, and adds to pins.
func (ws *Works) Pin(w *handle.Work, refs []handle.Ref, access handle.Access, pins []handle.Pin) ([]handle.Pin, error) {
	bs, of := ws.blocks, ws.of(w)
	books := &bs.books.Ledger
	of.named = slices.Grow(of.named, len(refs))
	for _, ref := range refs {
		if access == handle.ToRead { // or a copy on another stream would pass the old bytes on
			if err := ws.CheckUnspoiled(ref.Key()); err != nil {
				return pins, err
			}
		}
		id := books.Find(ref.Key())
		if block := books.Block(id); id != 0 && len(pins) > 0 && block.Memory.HasBytes() && !block.Lazy && !block.Dirty && ws.awaits(w, id) == nil {
			books.Pin(id) // all that openBlock would do
		} else {
			pin, err := bs.openBlock(ref.Key(), access)
			if err != nil {
				return pins, err
			}
			pin.Region, pin.Block, pin.After = pin.Slice(ref.Offset(), ref.Size()), 0, ws.awaits(w, id)
			pins = append(pins, pin)
		}
		ws.use(id, w)
		if w.Clears {
			ws.beginStep(id, w)
			bs.stepsAt(id).clearedBy = w
		} else {
			of.named = append(of.named, id)
			ws.useAt(id).mayWrite = ws.useAt(id).mayWrite || access != handle.ToRead && !books.Block(id).Frozen
			ws.useAt(id).name(w, ref.Offset(), ref.Offset()+ref.Size())
		}
	}
	return pins, nil
}

// awaits gives the step that must end before w may begin on a block. The stream itself keeps its own work in order.
func (ws *Works) awaits(w *handle.Work, id ledger.BlockID) *handle.Step {
	if step := ws.blocks.stepsOn(id).last; step != nil && (step.Work == nil || step.Work.Stream != w.Stream) {
		return step
	}
	return nil
}

func (ws *Works) beginStep(id ledger.BlockID, w *handle.Work) {
	of := ws.of(w)
	of.asStep = append(of.asStep, id)
	ws.blocks.setLast(id, &w.Step)
	ws.blocks.stepsAt(id).inherited = &w.Step
	ws.useAt(id).inAsStep = uint32(len(of.asStep) - 1)
}

// Inherited implements lending.Works.
func (ws *Works) Inherited(id ledger.BlockID, w *handle.Work) {
	ws.blocks.books.Ledger.Pin(id)
	ws.use(id, w)
	ws.beginStep(id, w)
}

// afterEnd has then called in the turn that ends a work which pins a block, or at once if that work was abandoned.
func (ws *Works) afterEnd(w *handle.Work, then func()) {
	if of := ws.pinned[w]; of.isAbandoned {
		then()
	} else {
		of.then = append(of.then, then)
	}
}

func (ws *Works) isAbandoned(w *handle.Work) bool {
	of := ws.pinned[w]
	return of != nil && of.isAbandoned
}

// End is handle.Pinner's EndWork.
func (ws *Works) End(w *handle.Work, failure error) {
	bs, of := ws.blocks, ws.of(w)
	of.isAbandoned = transfer.IsAbandoned(failure) && slices.ContainsFunc(slices.Concat(of.named, of.asStep), func(id ledger.BlockID) bool {
		return bs.books.Source.Locate(bs.books.Ledger.Block(id)).StaysInUse(failure)
	})
	for _, id := range of.named {
		if failure != nil && ws.useAt(id).mayWrite {
			ws.spoil(id, w)
		}
	}
	if !of.isAbandoned {
		ws.unpin(w, of, failure)
	}
	for _, next := range of.then {
		next()
	}
	of.then = nil
}

func (ws *Works) unpin(w *handle.Work, of *pinned, failure error) {
	bs := ws.blocks
	delete(ws.pinned, w)
	bs.books.Table.Works.Add(-1)
	for _, id := range of.named {
		ws.forget(ws.useAt(id))
		ws.unuse(id)
		bs.books.Unpin(id)
	}
	for _, id := range of.asStep {
		if bs.stepsAt(id).clearedBy == w {
			bs.stepsAt(id).clearedBy = nil
			bs.books.EndClearing(id, failure == nil)
		}
		ws.unuse(id)
		bs.endStep(id, &w.Step)
	}
	bs.books.WorkEnded(w)
}

func (ws *Works) unuse(id ledger.BlockID) {
	u := ws.useAt(id)
	u.pins--
	if u.pins == 0 {
		ws.unlist(id)
		*u = use{}
	}
}

// Freed implements lending.Works.
func (ws *Works) Freed(id ledger.BlockID) {
	if !ws.uses.Has(uint32(id)) || ws.blocks.books.Source.Reuser() == nil {
		return
	}
	if u := ws.useAt(id); u.pins > 0 && !u.mixed {
		f := cmp.Or(ws.freedOn(u.last.Stream), ws.freedOn(nil))
		if f == nil {
			ws.freed = append(ws.freed, freed{})
			f = &ws.freed[len(ws.freed)-1]
		}
		f.stream, f.blocks = u.last.Stream, append(f.blocks, id)
		u.inFreed = uint32(len(f.blocks))
	}
}

func (ws *Works) unlist(id ledger.BlockID) {
	u := ws.useAt(id)
	if u.inFreed == 0 {
		return
	}
	f := ws.freedOn(u.last.Stream)
	list := f.blocks
	moved := list[len(list)-1]
	list[u.inFreed-1], ws.useAt(moved).inFreed = moved, u.inFreed
	f.blocks, u.inFreed = list[:len(list)-1], 0
	if len(list) == 1 {
		f.stream = nil
	}
}

// Release gives the source the freed blocks that only this stream's work still uses. Call it before serving a request on
// the stream.
func (ws *Works) Release(stream request.Stream) error {
	const mostInATurn = 4096
	f := ws.freedOn(stream)
	if f == nil {
		return nil
	}
	books, list := ws.blocks.books, f.blocks
	for i := len(list) - 1; i >= max(len(list)-mostInATurn, 0); i-- {
		id := list[i]
		// Work that is not yet on the stream could come after that of the next holder.
		if u := ws.useAt(id); books.Ledger.Block(id).Pins() == int(u.pins) && u.last.Number.Load() != 0 {
			ws.unlist(id)
			if err := books.PutEarly(id, u.last); err != nil {
				return err
			}
			ws.disinherit(id)
		}
	}
	return nil
}

// disinherit drops the ledger entry of a block whose memory has gone back to the source, if only an inherited step still
// pins it. Otherwise a loop that allocates and frees behind one long kernel would fill the ledger.
func (ws *Works) disinherit(id ledger.BlockID) {
	u := ws.useAt(id)
	w := u.last
	if u.pins > 1 || ws.blocks.stepsOn(id).inherited != &w.Step {
		return
	}
	of := ws.of(w)
	last := len(of.asStep) - 1
	if moved := of.asStep[last]; ws.blocks.stepsAt(moved).inherited == &w.Step {
		ws.useAt(moved).inAsStep = u.inAsStep
	}
	of.asStep[u.inAsStep] = of.asStep[last]
	of.asStep = of.asStep[:last]
	ws.unuse(id)
	ws.blocks.stepsAt(id).clearedBy = nil
	ws.blocks.endStep(id, &w.Step)
}

// KeepReleasing has ReleaseForWaiters cover a stream, until nobody waits.
func (ws *Works) KeepReleasing(stream request.Stream) { ws.releasing[stream] = struct{}{} }

// ReleaseForWaiters is Release before the waiters are served.
func (ws *Works) ReleaseForWaiters() (err error) {
	if len(ws.releasing) == 0 {
		return nil
	}
	if ws.blocks.books.Queue.Len() == 0 {
		clear(ws.releasing)
	}
	for stream := range ws.releasing {
		err = cmp.Or(err, ws.Release(stream))
	}
	return err
}
