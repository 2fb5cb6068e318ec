package resize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/transfer"
)

// This file is the part of a Resize that moves a buffer to a larger block.

// A piecewise move cannot go back, so if the driver refuses it a page it tries again this often.
const retryPieceEvery = 10 * time.Millisecond

func (j *resizing) move() (moved handle.Ref, err error) {
	size := j.terms.Size
	if j.scope.Terms().IsClaim {
		size -= j.old.Size()
	} else if j.terms.Wait && int64(j.old.Size()+size) > j.ceiling { // it would wait for itself
		return handle.Ref{}, fmt.Errorf("%w: %v: to grow, the buffer must move, which takes %d and %d bytes together, and %s may have %d; make it Growable",
			core.ErrTooLarge, j.old.Place(), j.old.Size(), size, j.scope.Name(), j.ceiling)
	}
	var dirty bool
	for err = lending.ErrMustMove; errors.Is(err, lending.ErrMustMove); {
		if err := j.awaitBytes(); err != nil {
			return handle.Ref{}, err
		}
		moved, dirty, err = j.request(size, false)
	}
	if err != nil {
		return handle.Ref{}, err
	}
	moved = j.scope.Granted(moved.Key(), j.terms.Size)
	pieces, _ := shell.Ask(context.Background(), j.scope, func(b *shell.Budget) *lending.PiecewiseMove { // only a context's end fails it
		return b.State.Books.Resizes.TakeMove(moved.Key())
	})
	if pieces != nil {
		return moved, j.moveInPieces(pieces, moved, dirty)
	}
	return moved, j.moveWhole(moved, dirty)
}

// awaitBytes waits for the work on the old block, and gives the error of any that has failed. The new block would not remember that.
func (j *resizing) awaitBytes() error {
	if err := j.awaitPins(); err != nil {
		return err
	}
	return j.scope.Do(func(b *shell.Budget) error { return b.State.Blocks.Works.CheckUnspoiled(j.old.Key()) })
}

func (j *resizing) moveWhole(moved handle.Ref, dirty bool) (err error) {
	copied := false
	defer func() { // also if a driver ends this goroutine
		err = cmp.Or(err, j.scope.Do(func(b *shell.Budget) error { return b.State.Books.Resizes.EndMove(j.old.Key(), moved.Key(), copied) }))
	}()
	err = handle.Copy(j.ctx, moved, j.old)
	if err != nil && j.ctx.Err() != nil {
		return fmt.Errorf("%w: %v: the buffer was being moved%s%w", core.ErrOutOfMemory, j.old.Place(), request.WaitEnded, err)
	}
	if err == nil && dirty {
		err = handle.Clear(moved)
	}
	copied = err == nil
	return err
}

// moveInPieces has nothing to wait for, so the context does not end it. Only a device that fails does, and then the buffer is lost.
func (j *resizing) moveInPieces(m *lending.PiecewiseMove, moved handle.Ref, dirty bool) (err error) {
	copied, size := 0, j.old.Size()
	defer func() { // also if a driver ends this goroutine
		endErr := j.insist(func() error { return m.End(copied == size) })
		err = cmp.Or(err, endErr)
		if err == nil && copied == size && dirty {
			err = handle.Clear(moved)
		}
		if err != nil || copied < size {
			moved.Discard()
		}
	}()
	for copied < size {
		var reach int
		if err := j.insist(func() (err error) {
			reach, err = m.Shift(copied)
			return err
		}); err != nil {
			return err
		}
		piece := min(reach, size) - copied
		if err := transfer.Copy(context.Background(), m.To.Slice(copied, piece), m.From.Slice(copied, piece)); err != nil {
			return err
		}
		copied += piece
	}
	return nil
}

// insist runs do in a turn, again and again while the driver has no memory for it.
func (j *resizing) insist(do func() error) error {
	for {
		err := j.scope.Do(func(*shell.Budget) error { return do() })
		if !errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrDevice) {
			return err
		}
		time.Sleep(retryPieceEvery)
	}
}
