package blockio

import (
	"context"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/transfer"
)

// DirectWrite is a step whose bytes its maker moves, in place of a worker. As with a Job, all that reaches its block later waits
// for it.
type DirectWrite struct {
	step   handle.Step
	blocks *Blocks
	pin    handle.Pin
}

// BeginWrite pins a range that is not empty, and queues a step on its block. The caller must Run it, outside the turn.
func (bs *Blocks) BeginWrite(ref handle.Ref) (*DirectWrite, error) {
	pin, err := bs.Open(ref, handle.ToWrite)
	if err != nil {
		return nil, err
	}
	w := &DirectWrite{step: handle.Step{Done: make(chan struct{})}, blocks: bs, pin: pin}
	bs.setLast(pin.Block, &w.step)
	return w, nil
}

// Run calls write once the steps before this one have ended, unless ctx ends first.
func (w *DirectWrite) Run(ctx context.Context, write func(transfer.Region) error) error {
	err := w.pin.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		go func() { w.end(w.pin.Wait(context.Background())) }() // it keeps its place, so that those behind it stay in order
		return err
	}
	defer w.end(err)
	if err != nil {
		return err
	}
	return write(w.pin.Region)
}

// end passes the failure of an earlier step on to the later ones.
func (w *DirectWrite) end(earlier error) {
	w.step.Err = earlier
	w.pin.After = nil // or each step would keep all those before it
	w.blocks.post(func() { w.blocks.endStep(w.pin.Block, &w.step) })
	close(w.step.Done)
}
