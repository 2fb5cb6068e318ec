package handle

import (
	"context"
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// Ready finishes a grant on the goroutine of its receiver, because clearing is too slow for a turn. answer is the actor's
// answer to r, which may be for several buffers. If the buffers are dirty, Ready clears them, or has r's stream do so. If
// the clearing fails, or a driver ends the goroutine, Ready frees them all.
func Ready(ctx context.Context, answer Ref, r *request.Request) (_ Ref, err error) {
	if !r.Dirty {
		return answer, nil
	}
	refs := []Ref{answer}
	if r.All != nil {
		refs = answer.All(r.All)
	}
	cleared, zero := false, func(ref Ref) error { return clearFor(ctx, ref) }
	if r.Stream != nil {
		zero = r.Stream.(clearingStream).Clear
	}
	defer func() {
		if !cleared {
			err = errors.Join(err, FreeAll(refs))
		}
	}()
	for _, ref := range refs {
		err := zero(ref)
		if errors.Is(err, core.ErrClosed) { // a stream that takes no more work is no reason to refuse memory
			err = Clear(ref)
		}
		if err != nil {
			return Ref{}, err
		}
	}
	cleared = true
	return answer, nil
}

// A clearingStream enqueues the clearing of a grant.
type clearingStream interface{ Clear(Ref) error }

// Clear zeroes the dirty bytes of a block that nobody has seen yet.
func Clear(r Ref) error { return clearFor(context.Background(), r) }

// clearFor is Clear for a request, whose ctx matters only on a stalled link.
func clearFor(ctx context.Context, r Ref) error {
	pin, err := r.Open(ToZero)
	if err != nil || pin.Block == 0 {
		return err
	}
	succeeded := false
	defer func() { pin.Unpinner.Cleared(pin.Block, succeeded) }()
	if err := pin.Wait(context.Background()); err != nil { // for the work of the memory's last holder
		return err
	}
	err = pin.Dirt.Each(pin.Region, func(part transfer.Region) error { return transfer.ZeroUnlessStalled(ctx, part) })
	succeeded = err == nil
	return err
}
