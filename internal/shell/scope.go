package shell

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/messages"
)

// Scope is the outside of a budget: the actor's own, or a share or claim in it. It has requests, pools, a PID and a Close of its
// own. Its methods are safe for any goroutine, and are not for a turn unless they say that they do not wait.
type Scope struct {
	budget Budget // for turns only, but for its Serial and Parent, which never change

	actor    *Actor
	terms    backend.Terms
	name     string // empty for a share or claim that the user gave none
	pid      atomic.Pointer[actor.PID]
	oldest   atomic.Pointer[oldestWaiters] // see children.go
	lowering atomic.Bool                   // a SetLimit waits for memory to come back
	job      atomic.Uint64                 // see Job
}

func (s *Scope) init(a *Actor, name string, terms backend.Terms) {
	s.actor, s.name, s.terms = a, name, terms
	s.budget.Keeper, s.budget.State = s, &a.state
}

// parent gives nil for the root.
func (s *Scope) parent() *Scope {
	if s.isRoot() {
		return nil
	}
	return s.budget.Outer().Scope()
}

func (s *Scope) isRoot() bool { return s == &s.actor.root }

// Job names the goroutine that first asked in a claim and could wait, or is 0. It does not wait.
func (s *Scope) Job() uint64 { return s.job.Load() }

// noteJob lets the process's account see that claims on two devices are one job's. To find the goroutine's number is slow, so
// small claims go without.
func (s *Scope) noteJob() {
	if s.terms.Limit >= process.LeastJob() && s.job.Load() == 0 {
		s.job.Store(callstack.Goroutine())
	}
}

// Do runs do in a turn.
func (s *Scope) Do(do func(*Budget) error) error { return s.do(opWork, do) }

// DoLightly is Do that recalls no lease, for work that needs no exact figure.
func (s *Scope) DoLightly(do func(*Budget) error) error { return s.do(opLightWork, do) }

func (s *Scope) do(op op, do func(*Budget) error) error {
	var err error
	c := call{op: op, work: func() { err = do(&s.budget) }}
	s.actor.send(&c)
	return cmp.Or(c.err, err)
}

// Post queues a turn for do, and does not wait.
func (s *Scope) Post(do func(*Budget)) { s.actor.Post(func() { do(&s.budget) }) }

// PostMessage queues a turn for the Protocol, and does not wait.
func (s *Scope) PostMessage(message any, sender *actor.PID) {
	if s.isRoot() {
		s.actor.box.Post(message, sender)
	} else {
		s.actor.box.Post(scopedMessage{s, message}, sender)
	}
}

// await runs start in a turn, and gives what that passes to finish, then or later. It returns early when ctx ends.
func await[T any](ctx context.Context, s *Scope, start func(b *Budget, finish func(T))) (answer T, err error) {
	if ctx.Err() == nil {
		answers := make(chan T, 1)
		s.Post(func(b *Budget) { start(b, func(answer T) { answers <- answer }) })
		select {
		case answer = <-answers:
			return answer, nil
		case <-ctx.Done():
		}
	}
	return answer, fmt.Errorf("allot: %v: %w", s.Config().Place, ctx.Err())
}

// Ask gives what question finds in a turn. It returns early when ctx ends.
func Ask[T any](ctx context.Context, s *Scope, question func(*Budget) T) (T, error) {
	return await(ctx, s, func(b *Budget, finish func(T)) { finish(question(b)) })
}

// Granted gives the Ref for the key that a request got. Key 0 gives an empty buffer, which names the budget by its serial,
// so the budget must have been published. It does not wait.
func (s *Scope) Granted(key ledger.Key, size int) handle.Ref {
	if key == 0 {
		return handle.Empty(s.actor.id, s.budget.Serial)
	}
	return handle.Whole(s.actor.id, key, size)
}

// Table gives what may be read without a turn.
func (s *Scope) Table() *lease.Table { return s.actor.table }

// Config gives the configuration of the actor's device. It does not wait.
func (s *Scope) Config() *backend.DeviceConfig { return &s.actor.config.DeviceConfig }

// Terms implements backend.Backend. It does not wait.
func (s *Scope) Terms() *backend.Terms { return &s.terms }

// Name is the id of the scope's PID. It does not wait.
func (s *Scope) Name() string {
	if s.name != "" {
		return s.name
	}
	return s.parent().Name() + "/" + s.Kind() + "-" + strconv.FormatUint(s.budget.Serial, 10)
}

// BudgetName implements backend.Backend. It does not wait.
func (s *Scope) BudgetName() string {
	switch device := s.actor.config.Parent; {
	case device != nil:
		return device.BudgetName()
	case s.isRoot():
		return ""
	}
	return s.Name()
}

// Kind is "share", "claim", "cache", or the kind of the actor. It does not wait.
func (s *Scope) Kind() string {
	switch {
	case s.isRoot():
		return s.actor.config.Kind
	case s.terms.IsCache:
		return "cache"
	case s.terms.IsClaim:
		return "claim"
	}
	return "share"
}

// Ceiling implements backend.Backend.
func (s *Scope) Ceiling(ctx context.Context) (int64, error) { return Ask(ctx, s, (*Budget).Ceiling) }

// Flush gives back the actor's idle memory.
func (s *Scope) Flush(ctx context.Context) error {
	flushErr, err := await(ctx, s, func(b *Budget, finish func(error)) { b.State.Source.Flush(finish) })
	if err == nil && s.Config().Checks != nil {
		err = s.actor.awaitOwnWork(ctx)
	}
	return cmp.Or(err, flushErr)
}

// FreeOwnedBy implements backend.Backend.
func (s *Scope) FreeOwnedBy(owner *actor.PID) error {
	var children []backend.Child
	refusal, err := await(context.Background(), s, func(b *Budget, finish func(error)) {
		b.FreeOwnedBy(owner, func(next []backend.Child, refusal error) {
			children = next
			finish(refusal)
		})
	})
	return cmp.Or(refusal, err, backend.FreeOwnedBy(owner, children))
}

// Resolve gives the Ref for a live handle of this scope or one of its pools.
func (s *Scope) Resolve(h *messages.Handle) (ref handle.Ref, err error) {
	issuer, isOfPool := IssuerOf(h), false
	err = s.Do(func(b *Budget) (err error) {
		isOfPool = issuer != nil && b.children.Has(&issuer.root)
		ref, err = b.Resolve(h)
		return err
	})
	if isOfPool {
		return issuer.root.Resolve(h)
	}
	return ref, err
}

// Side gives the source or the destination of a job that a message asks for: size bytes at offset in a handle of this
// scope. A size above most fails the job. It does not wait.
func (s *Scope) Side(h *messages.Handle, offset, size int64, most int) *blockio.Side {
	return &blockio.Side{Blocks: &s.actor.state.Blocks, Resolve: func() (handle.Ref, error) {
		ref, err := s.budget.Resolve(h)
		if err == nil {
			ref, err = ref.Narrow(offset, size)
		}
		if err == nil && ref.Size() > most {
			err = fmt.Errorf("%w: %v: %d bytes in one message, and the most is %d", core.ErrTooLarge, ref.Place(), size, most)
		}
		return ref, err
	}}
}
