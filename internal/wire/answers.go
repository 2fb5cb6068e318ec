package wire

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Asker is the sender of a message, and the id that its answer echoes.
type Asker struct {
	PID *actor.PID // nil if nobody listens
	ID  uint64
}

func askerOf(message any, sender *actor.PID) Asker {
	from := Asker{PID: sender}
	if m, ok := message.(interface{ GetId() uint64 }); ok {
		from.ID = m.GetId()
	}
	return from
}

// Answers sends an actor's answers.
type Answers struct {
	state      *shell.State
	heldGrants []*heldGrant
	dones      slab[messages.Done]
	allocateds slab[allocated]
}

// A heldGrant waits for its buffer to be zeroed, or for an earlier one's: grants are sent in the order made.
type heldGrant struct {
	to     Asker
	answer proto.Message // nil until it is ready
}

// A slab makes answers several at a time. It is short, because one answer that is kept keeps its neighbours.
type slab[T any] []T

func (s *slab[T]) next() *T {
	if len(*s) == 0 {
		*s = make([]T, 8)
	}
	answer := &(*s)[0]
	*s = (*s)[1:]
	return answer
}

type allocated struct {
	grant  messages.Allocated
	handle messages.Handle
}

// Reply sends an answer, if anybody listens.
func (a *Answers) Reply(to Asker, answer proto.Message) {
	if to.PID != nil {
		a.state.Send(to.PID, answer)
	}
}

// Conclude answers Done or Failed.
func (a *Answers) Conclude(to Asker, err error) {
	switch {
	case to.PID == nil:
	case err != nil:
		a.Reply(to, messages.NewFailed(to.ID, err))
	default:
		done := a.dones.next()
		done.Id = to.ID
		a.Reply(to, done)
	}
}

// grant answers Allocated, once the buffer is as the request asked.
func (a *Answers) grant(to Asker, r *request.Request, key ledger.Key) {
	both := a.allocateds.next()
	a.state.Ref(key, r.Size).Fill(&both.handle)
	grant := &both.grant
	grant.Id, grant.Handle = to.ID, &both.handle
	mustZero := r.Zeroed && !r.Lazy && key != 0
	if !mustZero && len(a.heldGrants) == 0 {
		a.Reply(to, grant)
		return
	}
	held := &heldGrant{to: to}
	a.heldGrants = append(a.heldGrants, held)
	if !mustZero {
		held.answer = grant
		return
	}
	a.state.Blocks.Zero(a.state.Books.Ledger.Find(key), func(err error) {
		held.answer = grant
		if err != nil {
			held.answer = messages.NewFailed(to.ID, err)
			a.state.Books.Drop(key)
		}
		for len(a.heldGrants) > 0 && a.heldGrants[0].answer != nil {
			a.Reply(a.heldGrants[0].to, a.heldGrants[0].answer)
			a.heldGrants = a.heldGrants[1:]
		}
	})
}
