package wire

import (
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Asker is the sender of a message, the id that the answer must echo, and the budget that the message was sent to.
type Asker struct {
	PID      *actor.PID // nil if nobody listens
	ID       uint64
	Budget   *shell.Budget // nil outside a turn
	IsTenant bool          // see tenants.go
}

func (a Asker) party() blockio.Party {
	return blockio.Party{Address: a.PID.GetAddress(), ID: a.PID.GetId()}
}

func askerOf(to *shell.Budget, message any, sender *actor.PID) Asker {
	from := Asker{PID: sender, Budget: to}
	if m, ok := message.(interface{ GetId() uint64 }); ok {
		from.ID = m.GetId()
	}
	return from
}

// Answers sends an actor's answers.
type Answers struct {
	state      *shell.State
	heldGrants map[blockio.Party][]*heldGrant
	dones      slab[messages.Done]
	allocateds slab[allocated]
}

// A heldGrant is an answer that cannot be sent yet, because its buffer is being zeroed, or because an earlier grant to the
// same receiver is held. Each receiver gets its grants in the order in which they were made.
type heldGrant struct {
	to     Asker
	answer proto.Message
	ready  bool
}

// A slab allocates answers eight at a time, to save heap allocations. It is no longer because a receiver that keeps one
// answer keeps the whole slab from the collector.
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

// replyOrFail answers Failed if there is an error, and otherwise sends the answer.
func (a *Answers) replyOrFail(to Asker, answer proto.Message, err error) {
	if err != nil {
		answer = messages.NewFailed(to.ID, err)
	}
	a.Reply(to, answer)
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

// grant answers Allocated or AllocatedAll. If the buffers are dirty, it first has them cleared outside the turn.
func (a *Answers) grant(to Asker, r *request.Request, key ledger.Key) {
	answer := a.allocated(to, r, key)
	var dirty []ledger.Key
	if r.Dirty {
		dirty = []ledger.Key{key}
		if r.All != nil {
			dirty = r.All.Keys
		}
		dirty = slices.DeleteFunc(dirty, func(key ledger.Key) bool { return key == 0 })
	}
	if len(dirty) == 0 && (len(a.heldGrants) == 0 || a.heldGrants[to.party()] == nil) {
		a.Reply(to, answer)
		return
	}
	held := &heldGrant{to: to, answer: answer, ready: len(dirty) == 0}
	a.heldGrants[to.party()] = append(a.heldGrants[to.party()], held)
	if held.ready {
		return
	}
	a.state.Blocks.ClearAll(to.party(), dirty, func(err error) {
		held.ready = true
		if err != nil {
			held.answer = messages.NewFailed(to.ID, err)
			for _, key := range dirty {
				a.state.Books.Drop(key)
			}
		}
		a.sendReady(to.party())
	})
}

func (a *Answers) sendReady(to blockio.Party) {
	held := a.heldGrants[to]
	for ; len(held) > 0 && held[0].ready; held = held[1:] {
		a.Reply(held[0].to, held[0].answer)
	}
	a.heldGrants[to] = held
	if len(held) == 0 {
		delete(a.heldGrants, to)
	}
}

func (a *Answers) allocated(to Asker, r *request.Request, key ledger.Key) proto.Message {
	if r.All != nil {
		all := &messages.AllocatedAll{Id: to.ID, Handles: make([]*messages.Handle, len(r.All.Keys))}
		for i, key := range r.All.Keys {
			all.Handles[i] = to.Budget.Scope().Granted(key, r.All.Sizes[i]).Handle()
		}
		return all
	}
	both := a.allocateds.next()
	to.Budget.Scope().Granted(key, r.Size).Fill(&both.handle)
	both.grant.Id, both.grant.Handle = to.ID, &both.handle
	return &both.grant
}
