package shell

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
)

// issuer is an Actor as a handle.Issuer: the calls that a Buffer makes.
type issuer Actor

func (i *issuer) Identity() (name string, incarnation uint64) { return i.config.Name, i.incarnation }

func (i *issuer) Free(key ledger.Key) error {
	stack := (*Actor)(i).stackForChecks()
	r := i.box.Begin()
	r.Body.op, r.Body.key, r.Body.stack, r.Body.heir = opFree, key, stack, nil
	i.box.Run(r)
	heir, heirsKey, err := r.Body.heir, r.Body.key, r.Body.err
	i.box.End(r)
	if heir != nil { // woken only now, because that takes as long as the whole turn
		heir.Answer(heirsKey, nil)
	}
	return err
}

func (i *issuer) Discard(key ledger.Key) {
	s := &i.state
	(*Actor)(i).Post(func() { s.Remember(s.Books.Free(key, callstack.Stack{})) })
}

func (i *issuer) Retain(key ledger.Key) (ledger.Key, error) {
	c := call{op: opRetain, key: key}
	if i.config.Stacks {
		c.stack = callstack.Caller()
	}
	(*Actor)(i).send(&c)
	return c.key, c.err
}

func (i *issuer) Give(key ledger.Key, owner *actor.PID) (ledger.Key, error) {
	c := call{op: opGive, key: key, owner: owner}
	(*Actor)(i).send(&c)
	return c.key, c.err
}

func (i *issuer) Resize(ctx context.Context, old handle.Ref, terms handle.Resizing) (handle.Ref, error) {
	if i.config.Resize == nil {
		return handle.Ref{}, cmp.Or(old.Check(), fmt.Errorf("%w: %v: the buffers of a %s cannot be resized", core.ErrInvalid, i.config.Place, i.config.Kind))
	}
	return i.config.Resize(ctx, &i.root, old, terms)
}

func (i *issuer) Open(ref handle.Ref, access handle.Access) (handle.Pin, error) {
	r := i.box.Begin()
	r.Body.op, r.Body.key, r.Body.ref, r.Body.access = opOpen, ref.Key(), ref, access
	i.box.Run(r)
	pin, err := r.Body.pin, r.Body.err
	i.box.End(r)
	if err != nil {
		return handle.Pin{}, err
	}
	return pin, nil
}

func (i *issuer) Unpin(id ledger.BlockID) {
	r := i.box.Begin()
	r.Body.op, r.Body.block = opUnpin, id
	i.box.Run(r)
	i.box.End(r)
}

func (i *issuer) Cleared(id ledger.BlockID, succeeded bool) {
	r := i.box.Begin()
	r.Body.op, r.Body.block, r.Body.finished = opCleared, id, succeeded
	i.box.Run(r)
	i.box.End(r)
}

func (i *issuer) PinFor(w *handle.Work, refs []handle.Ref, access handle.Access) (pins []handle.Pin, err error) {
	const mostInATurn = 1 << 14
	for part := range slices.Chunk(refs, mostInATurn) {
		err = i.root.Do(func(b *Budget) (err error) {
			pins, err = b.State.Blocks.Works.Pin(w, part, access, pins)
			return err
		})
		if err != nil {
			break
		}
	}
	return pins, err
}

func (i *issuer) EndWork(w *handle.Work, failure error) {
	_ = i.root.Do(func(b *Budget) error { // a crash in the source is kept for Close
		b.State.Blocks.Works.End(w, failure)
		return nil
	})
}
