package pool

import (
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/report"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/slots"
	"github.com/allot/allot/internal/transfer"
)

// An item is a buffer that the pool has from its device.
type item struct {
	ref    handle.Ref
	region transfer.Region
}

func itemOf(ref handle.Ref, err error) (item, error) {
	if err != nil {
		return item{}, err
	}
	pin, err := ref.Address()
	if err != nil {
		return item{}, errors.Join(err, ref.Free())
	}
	return item{ref, pin.Region}, nil
}

// A freeList is the shell.Source of a pool or a queue: the items that it has, and which of them are idle.
type freeList struct {
	device backend.Backend
	cfg    Config
	title  string
	checks *checks.Book // nil while they are off

	items  slots.Table[item]
	idle   []uint32 // the last is the warmest in the cache
	growth growth   // items.Len() + len(growth.requests) <= Max
}

func (f *freeList) add(it item) { f.idle = append(f.idle, f.items.Add(it)) }

// giveBack returns idle items to the device until keep are left in all.
func (f *freeList) giveBack(keep int) {
	for f.items.Len() > keep && len(f.idle) > 0 {
		number := f.takeNewest()
		it := f.items.At(number)
		if f.checks != nil {
			f.checks.Forget(it.region.Addr)
		}
		it.ref.Discard()
		f.items.Remove(number)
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
	r.Size, r.Alignment = f.cfg.Size, 1
	return nil
}

func (f *freeList) Take(want lending.Want) (ledger.Memory, admission.Obstacle, error) {
	switch {
	case len(f.idle) == 0:
		obstacle, err := f.obstacle(want)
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

// maySoonGrow reports whether a growth may yet bring a try its buffer, or leave it a place to ask for one.
func (f *freeList) maySoonGrow() bool { return f.mayAdd() > 0 || !f.growth.allParked() }

// mayAdd counts the further buffers that may be asked of the device.
func (f *freeList) mayAdd() int { return f.cfg.Max - f.items.Len() - len(f.growth.requests) }

func (f *freeList) Put(block *ledger.Block) error {
	f.idle = append(f.idle, block.Memory.Item)
	return nil
}

func (f *freeList) Locate(block *ledger.Block) transfer.Region {
	return f.items.At(block.Memory.Item).region
}

func (f *freeList) Supply() admission.Supply {
	return admission.Supply{Room: len(f.idle) * f.cfg.Size, Completed: f.growth.completed, Reclaiming: f.maySoonGrow()}
}

// exhausted formats late: callers of TryRequest mostly just match it.
type exhausted struct {
	list  *freeList // only what never changes is read
	inUse int
	cause error
}

func (f *freeList) Shortage(_ int, cause error, _ *ledger.Ledger) error {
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

func (f *freeList) IsBalanced() bool {
	return (len(f.idle) == 0 || f.items.Len() <= f.cfg.Keep) && f.growth.isIdle()
}

// Balance runs after the waiters were served, so an idle item means that nobody waits.
func (f *freeList) Balance(demand lending.Demand, refusal error, _ time.Time) time.Time {
	keep := f.cfg.Keep
	if refusal != nil {
		keep = 0
	}
	f.giveBack(keep)
	f.growth.match(demand, f.mayAdd())
	return time.Time{}
}

// Flush has nothing to do: buffers above Keep go back as soon as they are idle.
func (*freeList) Flush(done func(error)) { done(nil) }

func (f *freeList) Finish() (bool, error) { return len(f.growth.requests) == 0, nil }

func (f *freeList) inUse() int { return f.items.Len() - len(f.idle) }

func (f *freeList) Describe(r *report.Report, _ *ledger.Ledger, _ bool) {
	size := int64(f.cfg.Size)
	r.Usage = report.Usage{Allocated: size * int64(f.inUse()), Reserved: size * int64(f.items.Len()), Limit: size * int64(f.cfg.Max)}
}

func (*freeList) Label(_ ledger.Key, tag string) string { return tag }
