package lending

import (
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// Source is where an actor's memory comes from. It knows nothing of handles, owners or the order of waiters.
type Source interface {
	// Admit completes a request, or refuses one that could never be served. For several buffers, it sets Size to their sum.
	Admit(*request.Request) error
	// Take gives memory. Otherwise it gives an error, and says whether the request may wait, and for what.
	Take(*Want) (ledger.Memory, admission.Obstacle, error)
	// TakeAll is Take for several sizes, all or none. It leaves the memory of a size 0 alone.
	TakeAll(want Want, sizes []int, into []ledger.Memory) (admission.Obstacle, error)
	// Awaits says what a try may wait for, when its budget has no room for it.
	Awaits(Want) admission.Obstacle
	// Resize takes a block's memory from one size to want.Size, in place. It may update block.Memory, also with an error.
	Resize(block *ledger.Block, from int, want Want) (admission.Obstacle, error)
	// Inspect must follow each grant of a Want that Inspects. It appends the parts of a block, from an offset on, that may hold
	// anything but zeros and the bytes of the budget with that serial.
	Inspect(dirty []core.Block, block *ledger.Block, from int, budget uint64) []core.Block
	// Reuser is nil if memory that stream work still uses cannot be lent again.
	Reuser() Reuser
	// Put takes back a spent block.
	Put(*ledger.Block) error
	// Locate says where a block's bytes are.
	Locate(*ledger.Block) transfer.Region
	// Supply must change whenever Take could answer differently. Returned is left to the caller.
	Supply() admission.Supply
	// Shortage is the core.ErrOutOfMemory for a request that gives up. The cause is Take's error, or nil. It names no tag
	// outside the budget view.
	Shortage(size int, cause error, around Circumstances, view *admission.Budget) error
}

// Tenants is the part of a Source that has shares and claims.
type Tenants interface {
	// Measure gives the Extent and the Worst of a block, as admission.Request has them.
	Measure(size, alignment, most int, count ledger.Count) (extent, worst int64)
	// Footprint gives what the blocks of the budget in a slot keep, and the largest free range in that.
	Footprint(slot uint32) (footprint, largestGap int64)
	// Vacate says that a range, which is about to come back, holds only zeros and the bytes of the budget with that serial.
	Vacate(vacated core.Block, budget uint64)
	// BeginMove is Take for a block that is to replace old piece by piece. The Move takes over old's memory.
	BeginMove(old *ledger.Block, want Want) (Move, ledger.Memory, admission.Obstacle, error)
}

// Pool is the part of a Source that has a bounded number of equal buffers.
type Pool interface {
	// Lack says why a request of some size has no buffers. Its Sentence is empty if enough are idle.
	Lack(size int) Reason
}

// Move is a block that gets its memory as the block that it replaces is copied. After core.ErrOutOfMemory, a call can be repeated.
type Move interface {
	// Shift follows the copy of so many bytes, and gives how far the next piece may reach.
	Shift(copied int) (reach int, err error)
	// End follows the last piece.
	End() error
	// Abandon ends a move that has failed, and gives the memory that the new block has.
	Abandon() (core.Block, error)
}

// Reuser is the part of a Source that keeps memory which was freed while work on one stream still uses it. Only a Want of that
// stream gets it, until the work has ended.
type Reuser interface {
	// PutBusy is Put for such a block. w is the last of that work.
	PutBusy(block *ledger.Block, w *handle.Work) error
	// Inherit returns the stream work that may still be using a newly allocated block's memory, or nil. The block must wait for that
	// work before any other use.
	Inherit(*ledger.Block) *handle.Work
	// Ended reports whether the end of some work has left memory idle.
	Ended(*handle.Work) bool
}

// Works is who knows which stream work pins which blocks.
type Works interface {
	// Freed is told of a block that has lost its last handle, and is pinned.
	Freed(ledger.BlockID)
	// Inherited is told of a new block whose memory some work still uses.
	Inherited(ledger.BlockID, *handle.Work)
}

// Tracker is for an actor whose handles have a meaning of their own.
type Tracker interface {
	// Lent is told of the first handle of each block.
	Lent(ledger.Key)
	// Ending is asked before a live handle is freed, or ends with its owner. It may have kept the block under another handle.
	Ending(ledger.Key) (kept bool, err error)
	// Recalled is told the last handle of a block whose lease has ended, in place of Lent and Ending.
	Recalled(key ledger.Key, live bool)
	// MayGive refuses a handle that must not move.
	MayGive(ledger.Key) error
}

// ErrMustMove is the error of a Resize that is not possible in place.
var ErrMustMove = errors.New("allot: the addresses above the block are taken")

// Want is one attempt to get memory.
type Want struct {
	Size, Alignment int
	Most            int            // that it may grow to in place, or 0
	Stream          request.Stream // memory that only its work still uses will do too
	Count           ledger.Count
	Inspects        bool // what the memory holds matters, so Inspect will follow
	Holds           bool // its caller keeps a block until it is served
	Spare           bool // it takes only what nobody needs, so no entry goes for it
	Try             bool // the request may not wait for room
	// Ticket numbers the parked requests from 1, in the order of their arrival. A newcomer has the next number.
	Ticket uint64
	Tenant uint32 // the slot of its share or claim, or 0
	admission.Allowance
}

// Owners gives numbers to the owners that handles and waiters use.
type Owners interface {
	Check(request.Owner) error
	Use(request.Owner) ledger.Owner
	UseAgain(ledger.Owner)
	Who(ledger.Owner) request.Owner
	Release(ledger.Owner)
}
