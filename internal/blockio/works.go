package blockio

import (
	"cmp"
	"slices"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// Works knows which stream work pins which blocks, so that memory which only one stream still uses can be lent to that stream
// again. The last of that work is then the new block's first step, for which every other use waits. It is used only in turns.
type Works struct {
	blocks *Blocks
	pinned map[*handle.Work]*pinned
	uses   []use // by block

	freed     map[request.Stream][]ledger.BlockID // pinned by work on that stream alone
	releasing map[request.Stream]struct{}         // those for which a request may be waiting
}

// pinned is the blocks of one work.
type pinned struct{ named, asStep []ledger.BlockID }

// A use is the stream work on one block.
type use struct {
	last    *handle.Work
	pins    uint32
	inFreed uint32 // one more than its index there, or 0
	mixed   bool   // the end of last is not known to be the end of all
}

// NewWorks makes the Works of an actor.
func NewWorks(blocks *Blocks) Works {
	return Works{
		blocks: blocks, pinned: map[*handle.Work]*pinned{},
		freed: map[request.Stream][]ledger.BlockID{}, releasing: map[request.Stream]struct{}{},
	}
}

func (ws *Works) of(w *handle.Work) *pinned {
	if ws.pinned[w] == nil {
		ws.pinned[w] = new(pinned)
	}
	return ws.pinned[w]
}

func (ws *Works) use(id ledger.BlockID, w *handle.Work) {
	for int(id) >= len(ws.uses) {
		ws.uses = append(ws.uses, use{})
	}
	u := &ws.uses[id]
	if u.pins > 0 && u.last != w && (u.last.Stream != w.Stream || u.last.Number.Load() == 0) {
		u.mixed = true
	}
	u.last = w
	u.pins++
}

// Pin is handle.Pinner's PinFor, and adds to pins.
func (ws *Works) Pin(w *handle.Work, keys []ledger.Key, access handle.Access, pins []handle.Pin) ([]handle.Pin, error) {
	bs, of := ws.blocks, ws.of(w)
	books := &bs.books.Ledger
	of.named = slices.Grow(of.named, len(keys))
	for _, key := range keys {
		id := books.Find(key)
		if block := books.Block(id); id != 0 && len(pins) > 0 && !block.Lazy && !block.Dirty && ws.awaits(w, id) == nil {
			books.Pin(id) // all that Open would do
		} else {
			pin, err := bs.Open(key, access)
			if err != nil {
				return pins, err
			}
			pin.Block, pin.After = 0, ws.awaits(w, id)
			pins = append(pins, pin)
		}
		ws.use(id, w)
		if w.Clears {
			ws.beginStep(id, w)
		} else {
			of.named = append(of.named, id)
		}
	}
	return pins, nil
}

// awaits gives the step that must end before w may begin on a block. The stream itself keeps its own work in order.
func (ws *Works) awaits(w *handle.Work, id ledger.BlockID) *handle.Step {
	if len(ws.blocks.lastStep) == 0 {
		return nil
	}
	if step := ws.blocks.lastStep[id]; step != nil && (step.Work == nil || step.Work.Stream != w.Stream) {
		return step
	}
	return nil
}

func (ws *Works) beginStep(id ledger.BlockID, w *handle.Work) {
	of := ws.of(w)
	of.asStep = append(of.asStep, id)
	ws.blocks.lastStep[id], ws.blocks.inherited[id] = &w.Step, &w.Step
}

// Inherited implements lending.Works.
func (ws *Works) Inherited(id ledger.BlockID, w *handle.Work) {
	ws.blocks.books.Ledger.Pin(id)
	ws.use(id, w)
	ws.beginStep(id, w)
}

// End is handle.Pinner's EndWork.
func (ws *Works) End(w *handle.Work, failure error) {
	bs, of := ws.blocks, ws.of(w)
	delete(ws.pinned, w)
	for _, id := range of.named {
		ws.unuse(id)
		bs.books.Unpin(id)
	}
	for _, id := range of.asStep {
		if bs.inherited[id] == &w.Step {
			delete(bs.inherited, id)
		}
		if w.Clears && failure != nil {
			bs.books.Ledger.Block(id).Dirty = true
		}
		ws.unuse(id)
		bs.endStep(id, &w.Step)
	}
	bs.books.WorkEnded(w)
}

func (ws *Works) unuse(id ledger.BlockID) {
	u := &ws.uses[id]
	u.pins--
	if u.pins == 0 {
		ws.unlist(id)
		*u = use{}
	}
}

// Freed implements lending.Works.
func (ws *Works) Freed(id ledger.BlockID) {
	if int(id) >= len(ws.uses) || ws.blocks.books.Source.Reuser() == nil {
		return
	}
	if u := &ws.uses[id]; u.pins > 0 && !u.mixed {
		ws.freed[u.last.Stream] = append(ws.freed[u.last.Stream], id)
		u.inFreed = uint32(len(ws.freed[u.last.Stream]))
	}
}

func (ws *Works) unlist(id ledger.BlockID) {
	u := &ws.uses[id]
	if u.inFreed == 0 {
		return
	}
	stream := u.last.Stream
	list := ws.freed[stream]
	moved := list[len(list)-1]
	list[u.inFreed-1], ws.uses[moved].inFreed = moved, u.inFreed
	ws.freed[stream], u.inFreed = list[:len(list)-1], 0
	if len(list) == 1 {
		delete(ws.freed, stream)
	}
}

// Release gives the source the freed blocks that only work on a stream still uses, before a request on that stream.
func (ws *Works) Release(stream request.Stream) error {
	const mostInATurn = 4096
	if len(ws.freed) == 0 {
		return nil
	}
	books, list := ws.blocks.books, ws.freed[stream]
	for i := len(list) - 1; i >= max(len(list)-mostInATurn, 0); i-- {
		id := list[i]
		// Work that is not yet on the stream could come after that of the next holder.
		if u := &ws.uses[id]; books.Ledger.Block(id).Pins() == int(u.pins) && u.last.Number.Load() != 0 {
			ws.unlist(id)
			if err := books.PutEarly(id, u.last); err != nil {
				return err
			}
		}
	}
	return nil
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
