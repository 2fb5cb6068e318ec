// Package resize changes the size of a device's buffer.
//
// The problem: growing may have to wait for room and to copy, and a turn may do neither.
//
// The rule: Resize runs on its caller's goroutine, and takes several turns. Only the last turn replaces the handle, so
// after a failure at any earlier step the old handle is still good, and still has its bytes.
//
// For example, to grow 1 MiB to 3 MiB, the first turn checks the handle, and a request then asks for 2 MiB right behind the
// block. If those addresses are taken, Resize waits until no copy uses the block, requests a new block of 3 MiB, copies,
// and drops the old handle in a last turn. To shrink takes only the first turn.
package resize

import (
	"context"
	"errors"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// A resizing is one call of Resize.
type resizing struct {
	ctx   context.Context
	root  *shell.Scope
	old   handle.Ref
	terms handle.Resizing

	// The first turn sets these.
	scope   *shell.Scope
	like    request.Request // asks for what the old block has
	ceiling int64           // the most that the scope may hold
}

// A step is what a resizing must do after its first turn.
type step uint8

const (
	done step = iota
	awaitPins
	grow
)

// Buffer gives the handle that replaces old, which the device with the scope root has lent. After an error, old is as it was.
func Buffer(ctx context.Context, root *shell.Scope, old handle.Ref, terms handle.Resizing) (resized handle.Ref, err error) {
	j := &resizing{ctx: ctx, root: root, old: old, terms: terms}
	if old.Key() == 0 {
		return j.fromEmpty()
	}
	for {
		var next step
		err = root.Do(func(b *shell.Budget) (err error) {
			resized, next, err = j.begin(b.State)
			return err
		})
		switch {
		case err != nil || next == done:
			return resized, err
		case next == grow:
			return j.grow()
		}
		if err := j.awaitPins(); err != nil {
			return handle.Ref{}, err
		}
	}
}

// fromEmpty allocates. The options of an empty buffer are not kept, so the bytes are zeroed in case that was one.
func (j *resizing) fromEmpty() (handle.Ref, error) {
	err := j.root.Do(func(root *shell.Budget) error {
		budget := root.State.Find(j.old.Budget())
		if budget == nil {
			return fmt.Errorf("%w: %v: the buffer's share or claim has closed", core.ErrClosed, j.old.Place())
		}
		j.scope = budget.Scope()
		return nil
	})
	if err != nil {
		return handle.Ref{}, err
	}
	zeroed := request.Options{Given: request.Zeroed, Zeroed: true}
	return j.scope.Request(j.ctx, &request.Request{Options: zeroed, Size: j.terms.Size, Via: j.terms.Via, Wait: j.terms.Wait})
}

// begin is the first turn. It finishes a Resize that needs no more memory, and otherwise says which step comes next.
func (j *resizing) begin(state *shell.State) (handle.Ref, step, error) {
	books, key, size := &state.Books, j.old.Key(), j.terms.Size
	block, err := books.Resizes.Resizable(key)
	if err != nil {
		return handle.Ref{}, done, err
	}
	budget := state.BudgetOf(block)
	j.scope, j.like, j.ceiling = budget.Scope(), books.Like(key), budget.Ceiling()
	isGrowing := books.Visible(books.Ledger.Find(key)) < block.Size // by another call on the same handle
	switch grows := size > block.Size; {
	case j.old.Offset() != 0 || j.old.Size() != block.Size:
		return handle.Ref{}, done, fmt.Errorf("%w: %v: %d bytes of a block of %d cannot be resized", core.ErrInvalid, books.Place, j.old.Size(), block.Size)
	case grows && int64(size) > j.ceiling:
		return handle.Ref{}, done, fmt.Errorf("%w: %v: %d bytes asked, and %s may have %d", core.ErrTooLarge, books.Place, size, j.scope.Name(), j.ceiling)
	case block.IsPinned() && (block.Lazy || block.Dirty || isGrowing || grows && (block.Clearing || books.Resizes.HasTail(key))):
		return handle.Ref{}, awaitPins, nil
	case block.Dirty && !block.Lazy:
		return handle.Ref{}, done, fmt.Errorf("%w: %v: the buffer could not be zeroed", core.ErrDevice, books.Place)
	case grows && !block.Lazy:
		return handle.Ref{}, grow, nil
	case size == 0 && block.Most == 0:
		budget.Publish()
		return j.scope.Granted(0, 0), done, books.Free(key, callstack.Stack{})
	}
	if err := books.Resizes.Shrink(key, size); err != nil { // a lazy block has only a size, either way
		return handle.Ref{}, done, err
	}
	return state.Ref(books.Rekey(key), size), done, nil
}

func (j *resizing) awaitPins() error {
	err := j.scope.Await(j.ctx, func(b *shell.Budget, w *lending.Waiter) { b.State.Waiters.AwaitUnpinned(j.old.Key(), w) })
	if err != nil && j.ctx.Err() != nil {
		return fmt.Errorf("%w: %v: a copy or stream work still uses the buffer%s%w", core.ErrOutOfMemory, j.old.Place(), request.WaitEnded, j.ctx.Err())
	}
	return err
}

// request asks for memory, which the caller must Clear if it is dirty. In place, it asks for size more bytes behind the block.
// Otherwise it asks for another block: of that size, or in a claim larger than the old one by that size.
func (j *resizing) request(size int, inPlace bool) (_ handle.Ref, dirty bool, _ error) {
	r := j.like
	r.Size, r.Most, r.Wait = size, 0, j.terms.Wait
	r.Resizes, r.InPlace = j.old.Key(), inPlace
	r.Moves = !inPlace && j.scope.Terms().IsClaim
	r.Zeroed = r.Zeroed || j.terms.Zeroed && r.Count == ledger.NoCount
	ref, err := j.scope.Request(j.ctx, &r)
	return ref, r.Dirty, err
}

// grow adds the missing bytes behind the block, or moves the buffer if those addresses are taken.
func (j *resizing) grow() (resized handle.Ref, err error) {
	_, dirty, err := j.request(j.terms.Size-j.old.Size(), true)
	if errors.Is(err, lending.ErrMustMove) {
		return j.move()
	}
	if err != nil {
		return handle.Ref{}, err
	}
	var zeroErr error
	if dirty {
		zeroErr = handle.Clear(j.scope.Granted(j.old.Key(), j.terms.Size))
	}
	err = j.scope.Do(func(b *shell.Budget) error {
		state := b.State
		block, err := state.Books.Resizes.Resizable(j.old.Key())
		switch {
		case err != nil:
			return err
		case block.Size != j.terms.Size:
			return fmt.Errorf("%w: %v: two calls have resized one handle at once", core.ErrInvalid, j.old.Place())
		case zeroErr != nil:
			return errors.Join(zeroErr, state.Books.Resizes.Shrink(j.old.Key(), j.old.Size()))
		}
		resized = state.Ref(state.Books.Rekey(j.old.Key()), j.terms.Size)
		return nil
	})
	return resized, err
}
