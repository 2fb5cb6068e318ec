package wire

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// This file is the way from a node's bulk transfers to the actors that have their blocks.

// withTransfer calls use with the range of a transfer, in a turn of its issuer, which must be on the actor system.
func withTransfer(system *actor.ActorSystem, t *messages.Transfer, use func(*shell.State, handle.Ref) error) error {
	a := shell.IssuerOf(t.GetHandle())
	if a == nil || a.Root().Config().System != system {
		return fmt.Errorf("%w: the handle's issuer is not on this node", core.ErrFreed)
	}
	return a.Root().Do(func(root *shell.Budget) error {
		ref, err := a.Authorize(t)
		if err != nil {
			return err
		}
		return use(root.State, ref)
	})
}

// ResolveTransfer gives the range of a transfer.
func ResolveTransfer(system *actor.ActorSystem, t *messages.Transfer) (ref handle.Ref, err error) {
	err = withTransfer(system, t, func(_ *shell.State, whole handle.Ref) error {
		ref = whole
		return nil
	})
	return ref, err
}

// WriteTransfer calls write with a part of a transfer that is not empty, as a step on its block. After its term it gives transfer.ErrLate.
func WriteTransfer(ctx context.Context, system *actor.ActorSystem, t *messages.Transfer, offset, size int, term transfer.Term, write func(transfer.Region) error) error {
	var step *blockio.DirectWrite
	var part handle.Ref
	err := withTransfer(system, t, func(state *shell.State, whole handle.Ref) (err error) {
		if part, err = whole.Narrow(int64(offset), int64(size)); err != nil {
			return err
		}
		if err = term.Admit(); err != nil {
			return err
		}
		step, err = state.Blocks.BeginWrite(part)
		return err
	})
	if step == nil {
		return err
	}
	return fault.Shield(part.Place(), func() error { return step.Run(ctx, write) })
}
