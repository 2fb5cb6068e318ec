package pool

import (
	"cmp"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

func (q *packets) Receive(from wire.Asker, message any) bool {
	switch m := message.(type) {
	case *messages.Reserve:
		q.server.Request(from, request.Request{Options: request.OptionsOf(m)}, m.GetWait(), 0)
	case *messages.Commit:
		if err := q.commitMessage(from, m); err != nil {
			q.server.Conclude(from, err)
		}
	case *messages.Next:
		if from.PID != nil {
			q.server.AwaitHandle(from, m.GetWait(), func(w *lending.Waiter) {
				q.nextFor(w, cmp.Or(m.GetOwner(), from.Budget.Scope().Terms().Defaults.Owner))
			})
		}
	case *messages.MarkRead:
		ref, err := from.Budget.Resolve(m.GetHandle())
		if err == nil {
			err = q.markRead(&shell.Custom{Key: ref.Key()})
		}
		q.server.Conclude(from, err)
	default:
		return false
	}
	return true
}

func (q *packets) commitMessage(from wire.Asker, m *messages.Commit) error {
	ref, err := from.Budget.Resolve(m.GetHandle())
	if err != nil {
		return err
	}
	size := int(m.GetSize())
	if err := cmp.Or(q.checkWriting(&shell.Custom{Key: ref.Key()}), q.checkSize(size, q.cfg.Size, "the queue's packets hold")); err != nil {
		return err
	}
	// The packet takes its place now, and can be read once the messages before this one are done with it.
	key := q.rekey(ref.Key())
	q.state(key).unwritten = true
	q.commit(key, size)
	q.inside.Waiters.AwaitUnpinned(key, &lending.Waiter{Reply: lending.OnAnswer(func() {
		q.state(key).unwritten = false
		q.server.Conclude(from, nil)
	})})
	return nil
}

func (q *packets) nextFor(w *lending.Waiter, owner *actor.PID) {
	w.Request.Owner = owner
	err := cmp.Or(q.inside.Books.CheckOwner(w.Request.Who()), q.checkReaders())
	if err == nil && q.ended() {
		err = q.inside.Books.Root.Refusal
	}
	if err != nil {
		w.Reply.Answer(0, err)
		return
	}
	q.inside.Waiters.ParkIn(&q.readers, w)
	q.serveReaders()
}
