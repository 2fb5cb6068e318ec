package handle

import (
	"cmp"
	"context"
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// Access says why a handle is opened.
type Access uint8

const (
	// ToCheck only finds out whether the handle is live. The region is empty if it has no memory.
	ToCheck Access = iota
	// ToAddress gives a lazy buffer its memory, and pins nothing.
	ToAddress
	// ToView is ToAddress for the CPU, which must wait for stream work that the memory's last holder left on it.
	ToView
	// ToRead pins. A lazy buffer that has no memory yet is an error.
	ToRead
	// ToWrite pins, and gives a lazy buffer its memory.
	ToWrite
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
	Fresh    core.Block     // for ToZero: a range that is zero already
	After    *Step          // the last step that was queued on the block, or nil
	// Filling is set while a lazy block waits for its memory. Until Wait, the region then has no medium and starts at 0.
	Filling *Step
}

// Unpinner is the actor that has a pin in its books.
type Unpinner interface{ Unpin(ledger.BlockID) }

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

// Wait returns when the messages that reached the block earlier have taken effect.
func (p *Pin) Wait(ctx context.Context) error {
	if p.After == nil {
		return nil
	}
	select {
	case <-p.After.Done:
		if p.After.Err == nil && p.Filling != nil {
			p.Medium, p.Addr = p.Filling.Region.Medium, p.Filling.Region.Addr+p.Addr
			p.Filling = nil
		}
		return p.After.Err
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

// PinPart opens a part of a Ref, for the caller to Release. An empty part is only checked.
func PinPart(r Ref, offset int64, size int, access Access) (Pin, error) {
	part, err := r.Narrow(offset, int64(size))
	if err != nil || size == 0 {
		return Pin{}, cmp.Or(r.Check(), err)
	}
	return part.Open(access)
}

// PinPair pins both sides of a copy, or neither. The source goes first, so that a bad one gives no lazy dst its memory.
func PinPair(dst, src Ref) (to, from Pin, err error) {
	if from, err = PinPart(src, 0, src.size, ToRead); err != nil {
		return to, from, err
	}
	if to, err = PinPart(dst, 0, src.size, ToWrite); err != nil {
		from.Release()
	}
	return to, from, err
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

// Zeroed is ZeroOrFree for one grant, which it gives back.
func Zeroed(r Ref, on request.Stream) (Ref, error) {
	if err := ZeroOrFree(on, r); err != nil {
		return Ref{}, err
	}
	return r, nil
}

// ZeroOrFree clears fresh grants on their receiver's goroutine, or on a stream unless that is nil. If that fails or ends the goroutine, it frees them all.
func ZeroOrFree(on request.Stream, refs ...Ref) (err error) {
	cleared, zero := false, Zero
	if on != nil {
		zero = on.(zeroingStream).Zero
	}
	defer func() {
		if !cleared {
			err = errors.Join(err, FreeAll(refs))
		}
	}()
	for _, r := range refs {
		if err := zero(r); err != nil {
			return err
		}
	}
	cleared = true
	return nil
}

// Zero clears a range that nobody has seen yet.
func Zero(r Ref) error {
	pin, err := r.Open(ToZero)
	if err != nil {
		return err
	}
	defer pin.Release()
	return transfer.ZeroExcept(pin.Region, pin.Fresh)
}

// Copy copies all of src to the start of dst, and blocks until the data is there.
func Copy(ctx context.Context, dst, src Ref) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	to, from, err := PinPair(dst, src)
	if err != nil || src.size == 0 {
		return err
	}
	defer from.Release()
	defer to.Release()
	return CopyPinned(ctx, &to, &from)
}
