package pool

import (
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/slots"
	"github.com/allot/allot/internal/transfer"
)

// An item is a buffer that the pool has from its device.
type item struct {
	ref    handle.Ref
	region transfer.Region
	work   *handle.Work // that still uses it, though it was freed
}

// A freeList is the shell.Source of a pool or a queue: the items that it has, and which of them are idle.
type freeList struct {
	device backend.Backend
	cfg    Config
	title  string // what errors and the device's reports call it
	inside *shell.State
	checks *checks.Book // nil while they are off

	items   slots.Table[item]
	idle    []uint32 // the last is the warmest in the cache
	ceiling ceilingCheck
	growth  growth // items.Len() + growth.asked <= Max

	awaitsDevice bool // see giveback.go

	busyByStream busyBy[request.Stream]
	busyByWork   busyBy[*handle.Work]

	// servingSince is when the waiter that is next to be served arrived, as of the last Balance. It is zero if nobody waits.
	servingSince time.Time
}

func (f *freeList) add(items []item) {
	for _, it := range items {
		f.idle = append(f.idle, f.items.Add(it))
	}
}

func (f *freeList) takeNewest() uint32 {
	last := len(f.idle) - 1
	number := f.idle[last]
	f.idle = f.idle[:last]
	return number
}

func (f *freeList) place() core.Place { return f.device.Config().Place }

func (f *freeList) Admit(r *request.Request) error {
	if r.Alignment > f.cfg.Alignment && r.Alignment > f.device.Config().Unit {
		return fmt.Errorf("%w: %v: %s: alignment %d is above its Config's", core.ErrInvalid, f.place(), f.title, r.Alignment)
	}
	if r.Most != 0 {
		return fmt.Errorf("%w: %v: %s: its buffers cannot be Growable", core.ErrInvalid, f.place(), f.title)
	}
	if r.Count != ledger.NoCount {
		return fmt.Errorf("%w: %v: %s: its buffers cannot be counts", core.ErrInvalid, f.place(), f.title)
	}
	r.Size, r.Alignment = f.cfg.Size, 1
	// The device has cleared each item for the pool's share or claim. An item may still show foreign bytes if the claim's default
	// skipped that clearing, or if the checks have poisoned the item.
	mayBeForeign := f.device.Terms().Defaults.Uninitialized || f.checks != nil && f.device.BudgetName() != ""
	r.Zeroed = r.Zeroed || mayBeForeign && !r.Uninitialized
	if r.All == nil {
		return nil
	}
	count := len(r.All.Sizes)
	if count > f.cfg.Max {
		return fmt.Errorf("%w: %v: %s: %d buffers asked, and Max is %d", core.ErrTooLarge, f.place(), f.title, count, f.cfg.Max)
	}
	if err := f.cfg.checkFit(f.device, f.device.Terms().Limit, f.title, "the request is for", count); err != nil {
		return err
	}
	for i := range r.All.Sizes {
		r.All.Sizes[i] = f.cfg.Size
	}
	r.Size *= count
	return nil
}

func (f *freeList) TakeAll(want lending.Want, _ []int, into []ledger.Memory) (admission.Obstacle, error) {
	if len(f.idle)+f.busyByStream.count(want.Stream) < len(into) {
		return f.obstacle(want)
	}
	for i := range into {
		into[i], _, _ = f.Take(&want) // one is idle
	}
	return admission.None, nil
}

func (f *freeList) Take(want *lending.Want) (ledger.Memory, admission.Obstacle, error) {
	switch {
	case want.Stream != nil && f.busyByStream.count(want.Stream) > 0:
		return ledger.Memory{Item: f.takeBusy(f.busyByStream[want.Stream])}, admission.None, nil
	case len(f.idle) == 0:
		obstacle, err := f.obstacle(*want)
		return ledger.Memory{}, obstacle, err
	case f.checks != nil:
		// The longest idle, so that a write after Free has time to land on poison.
		number := f.idle[0]
		f.idle = f.idle[1:]
		return ledger.Memory{Item: number}, admission.None, nil
	}
	return ledger.Memory{Item: f.takeNewest()}, admission.None, nil
}

func (f *freeList) obstacle(want lending.Want) (admission.Obstacle, error) {
	if err := f.growth.takeFailure(want.Try); err != nil {
		return admission.None, err
	}
	if f.maySoonGrow() {
		return admission.AwaitsReclaim, core.ErrOutOfMemory
	}
	return admission.AwaitsFree, core.ErrOutOfMemory
}

func (*freeList) Awaits(lending.Want) admission.Obstacle { return admission.AwaitsFree }

func (f *freeList) Resize(*ledger.Block, int, lending.Want) (admission.Obstacle, error) {
	return admission.None, lending.ErrMustMove
}

// Inspect is asked only for a Zeroed request.
func (f *freeList) Inspect(dirty []core.Block, block *ledger.Block, _ int, _ uint64) []core.Block {
	return append(dirty, core.Block{Addr: f.Locate(block).Addr, Size: block.Size})
}

// maySoonGrow reports whether a TryRequest should wait a moment: the pool may still ask the device for a buffer, or has a
// request there that will be answered promptly.
func (f *freeList) maySoonGrow() bool { return f.mayAdd() > 0 || !f.growth.allParked() }

// mayAdd counts the further buffers that may be asked of the device.
func (f *freeList) mayAdd() int { return f.cfg.Max - f.items.Len() - f.growth.asked }

// Put gives a buffer above Keep back to the device if it is needed there first, so that a busy pool starves nobody.
func (f *freeList) Put(block *ledger.Block) error {
	if !f.servingSince.IsZero() && f.items.Len() > f.cfg.Keep && f.device.NeedsBack(f.growth.each.Pool, f.servingSince) {
		f.discard(block.Memory.Item)
	} else {
		f.idle = append(f.idle, block.Memory.Item)
	}
	return nil
}

func (f *freeList) Locate(block *ledger.Block) transfer.Region {
	return f.items.At(block.Memory.Item).region
}

func (f *freeList) Supply() admission.Supply {
	return admission.Supply{Free: int64(len(f.idle) * f.cfg.Size), Completed: f.growth.completed, Reclaiming: f.maySoonGrow()}
}

// exhausted is the error of a pool with no buffer to lend. It builds its text only when asked, since most callers only
// match it.
type exhausted struct {
	list  *freeList // only what never changes is read
	inUse int
	cause error
}

func (f *freeList) Shortage(_ int, cause error, _ lending.Circumstances, _ *admission.Budget) error {
	return &exhausted{f, f.inUse(), cause}
}

func (e *exhausted) Error() string {
	f := e.list
	text := fmt.Sprintf("%v: %v: %s has lent %d of at most %d buffers of %d bytes",
		core.ErrOutOfMemory, f.place(), f.title, e.inUse, f.cfg.Max, f.cfg.Size)
	if e.cause != nil {
		text += ", and cannot grow: " + e.cause.Error()
	}
	return text
}

func (*exhausted) Unwrap() error { return core.ErrOutOfMemory }

// Lack implements lending.Pool.
func (f *freeList) Lack(size int) lending.Reason {
	name, wanted := f.inside.Books.Name, size/f.cfg.Size
	reason := lending.Reason{In: name}
	if above := f.inUse() + wanted - f.cfg.Max; above > 0 {
		reason.Sentence = fmt.Sprintf("%s has lent %d of its Max of %d buffers, and %d must come back", name, f.inUse(), f.cfg.Max, above)
	} else if missing := wanted - len(f.idle); missing > 0 {
		reason.Sentence = fmt.Sprintf("%s has lent %d of its %d buffers, and waits to grow by %d bytes", name, f.inUse(), f.items.Len(), missing*f.cfg.Size)
		reason.Growing = f.growth.each.Pool
	}
	return reason
}

// MayLease allows leases only while the pool has no buffers above Keep. Those must go back to the device when idle, and the
// pool does not see a lease become idle.
func (f *freeList) MayLease() bool {
	return len(f.idle) > 0 && f.items.Len() <= f.cfg.Keep && f.growth.isIdle()
}

// isExhausted reports that only a Free can serve a request, and that no buffer is to go back to the device.
func (f *freeList) isExhausted() bool {
	return len(f.idle) == 0 && len(f.busyByStream) == 0 && f.items.Len() == f.cfg.Max && f.cfg.Max <= f.cfg.Keep && f.growth.isIdle()
}

func (f *freeList) IsBalanced() bool {
	return (len(f.idle) == 0 || f.items.Len() <= f.cfg.Keep) && f.servingSince.IsZero() && f.growth.isIdle()
}

// A pool's waiters are served as its own buffers come back, so at first it asks to grow passively: the device holds nobody
// back for it. Once the oldest waiter has waited this long, the pool asks as any other caller does.
const insistAfter = 500 * time.Millisecond

// Balance gives back the idle items that no waiter can use, and asks for those that are missing.
func (f *freeList) Balance(demand admission.Demand, refusal error, now time.Time) (deadline time.Time) {
	f.servingSince = demand.Oldest
	if demand.Waiters > 0 && demand.LastServed.After(demand.Oldest) {
		f.servingSince = demand.LastServed // the oldest is being passed
	}
	size := int64(f.cfg.Size)
	least := int(demand.Smallest / size) // that would serve a waiter
	switch {
	case refusal != nil:
		f.giveBack(0)
	case demand.Waiters == 0 || len(f.idle) < least && f.growth.anyParked():
		f.giveBack(f.cfg.Keep) // to keep some while waiting for more could deadlock with another pool
	}
	need := deficit{
		buffers: int(demand.Bytes/size) - len(f.idle), together: max(least-len(f.idle), 1),
		tries: demand.Tries, most: f.cfg.Max - f.items.Len(), priority: demand.Priority, spare: demand.AllSpare,
	}
	if insistAt := demand.Oldest.Add(insistAfter); need.buffers > 0 && need.most > 0 && f.items.Len() >= least && now.Before(insistAt) {
		need.passive, deadline = true, insistAt
	}
	f.growth.match(need)
	return admission.Earliest(deadline, f.checkCeiling(demand, now))
}

// Flush has nothing to do: buffers above Keep go back as soon as they are idle.
func (*freeList) Flush(done func(error)) { done(nil) }

func (f *freeList) Finish() (bool, error) {
	return len(f.growth.requests) == 0 && !f.ceiling.asking && !f.awaitsDevice, nil
}

func (f *freeList) inUse() int { return f.items.Len() - len(f.idle) }

func (f *freeList) Describe(r *backend.Report, _ bool) {
	size := int64(f.cfg.Size)
	r.Usage = backend.Usage{Allocated: size * int64(f.inUse()), Reserved: size * int64(f.items.Len()), Limit: size * int64(f.cfg.Max)}
}

func (*freeList) Label(_ ledger.Key, tag string) string { return tag }

func (*freeList) Site(*ledger.Block) uintptr { return 0 }
