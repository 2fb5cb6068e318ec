package handle

import (
	"cmp"
	"context"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
)

// Access says why a handle is opened.
type Access uint8

const (
	// ToCheck only finds out whether the handle is live. The region is empty if it has no memory.
	ToCheck Access = iota
	// ToAddress gives a lazy buffer its memory, and pins nothing.
	ToAddress
	// ToView is ToAddress for the CPU, which must wait for the stream work that uses those bytes.
	ToView
	// ToRead pins. A lazy buffer that has no memory yet is an error.
	ToRead
	// ToWrite pins, and gives a lazy buffer its memory.
	ToWrite
	// ToUse is ToWrite for a kernel, which may only read. So it opens the entry of a cache too.
	ToUse
	// ToZero pins a fresh grant for its receiver to clear.
	ToZero
)

// Pins reports whether the block stays until a Release.
func (a Access) Pins() bool { return a >= ToRead }

// Pin is an opened handle. If it was opened to read or write, its memory is not reused before Release.
type Pin struct {
	transfer.Region
	Unpinner Unpinner
	Block    ledger.BlockID // 0 if nothing is pinned
	Dirt     transfer.Dirt  // for ToZero: what must be cleared
	After    *Step          // the last step that was queued on the block, or nil
	// Queued is the last work of each stream that named these bytes, and has not completed.
	Queued []*Work
	// Filling is set while a lazy block waits for its memory. Until Wait, the region then has no medium and starts at 0.
	Filling *Step
}

// Unpinner is the actor that has a pin in its books.
type Unpinner interface {
	Unpin(ledger.BlockID)
	// Cleared is Unpin for a pin that was opened ToZero.
	Cleared(id ledger.BlockID, succeeded bool)
}

// Step is work on a block's bytes that a message asked for. Steps on one block run in the order that they came.
type Step struct {
	Done chan struct{}
	// Err is set before Done closes, if the block has no memory or is not zeroed as promised. It fails the steps behind.
	Err error
	// Region is set before Done closes, by the step that gives a lazy block its memory.
	Region transfer.Region
	// Work is the stream work that the step is, or nil.
	Work *Work
}

// IsReady reports that Wait would return at once.
func (p *Pin) IsReady() bool { return p.After == nil && len(p.Queued) == 0 }

// Wait returns when the messages that reached the block earlier have taken effect, and the stream work on these bytes has
// completed. If that work fails, so does Wait, since the bytes are not what the caller expects.
func (p *Pin) Wait(ctx context.Context) error {
	for _, w := range p.Queued {
		if err := w.await(ctx); err != nil {
			return err
		}
		if w.Failure != nil {
			return w.Failure
		}
	}
	if p.After == nil {
		return nil
	}
	if err := p.After.await(ctx); err != nil {
		return err
	}
	if p.After.Err == nil && p.Filling != nil {
		p.Medium, p.Addr = p.Filling.Region.Medium, p.Filling.Region.Addr+p.Addr
		p.Filling = nil
	}
	return p.After.Err
}

func (s *Step) await(ctx context.Context) error {
	select {
	case <-s.Done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release unpins.
func (p *Pin) Release() {
	if p.Block != 0 {
		p.Unpinner.Unpin(p.Block)
	}
}

// releaseAfter is Release for a copy that has ended with *err. A copy that may go on keeps its pin.
func (p *Pin) releaseAfter(err *error) {
	if !p.StaysInUse(*err) {
		p.Release()
	}
}

// PinPart opens a part of a Ref, for the caller to Release. An empty part is only checked.
func PinPart(r Ref, offset int64, size int, access Access) (Pin, error) {
	part, err := r.Narrow(offset, int64(size))
	if err != nil || size == 0 {
		return Pin{}, cmp.Or(r.Check(), err)
	}
	return part.Open(access)
}

// UsePart calls use with a part of a Ref, which is pinned meanwhile. It first waits for the earlier work on those bytes, until ctx ends.
// An empty part is only checked.
func UsePart(ctx context.Context, r Ref, offset int64, size int, access Access, use func(transfer.Region) error) error {
	pin, err := PinPart(r, offset, size, access)
	if err != nil || size == 0 {
		return err
	}
	defer pin.Release()
	if err := pin.Wait(ctx); err != nil {
		return err
	}
	return use(pin.Region)
}

// PinPartWithin is PinPart that ends with ctx if it takes a round trip.
func PinPartWithin(ctx context.Context, r Ref, offset int64, size int, access Access) (Pin, error) {
	far := r.farIssuer()
	if far == nil {
		return PinPart(r, offset, size, access)
	}
	part, err := r.Narrow(offset, int64(size))
	if err != nil || size == 0 {
		_, stale := far.OpenWithin(ctx, r, ToCheck)
		return Pin{}, cmp.Or(stale, err)
	}
	return far.OpenWithin(ctx, part, access)
}

// CopyPinned copies once the steps queued on both sides are done.
func CopyPinned(ctx context.Context, to, from *Pin) error {
	if err := from.Wait(ctx); err != nil {
		return err
	}
	if err := to.Wait(ctx); err != nil {
		return err
	}
	return transfer.Copy(ctx, to.Region, from.Region)
}

// Copy copies all of src to the start of dst, and blocks until the data is there.
func Copy(ctx context.Context, dst, src Ref) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	from, err := PinPartWithin(ctx, src, 0, src.size, ToRead) // first, so that a bad source gives no lazy dst its memory
	if err != nil {
		return err
	}
	defer from.releaseAfter(&err)
	to, err := PinPartWithin(ctx, dst, 0, src.size, ToWrite)
	if err != nil || src.size == 0 {
		return err
	}
	defer to.releaseAfter(&err)
	return CopyPinned(ctx, &to, &from)
}
