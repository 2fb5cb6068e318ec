package shell

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/internal/request"
)

// Request gets a buffer. If the request may wait, ctx ends the wait.
func (s *Scope) Request(ctx context.Context, r *request.Request) (handle.Ref, error) {
	a := s.actor
	if r.Wait && ctx.Err() != nil {
		return handle.Ref{}, request.Ended(ctx, a.config.Place)
	}
	if a.table.IsOpen() && s.isRoot() && r.IsPlain() {
		if key := a.table.TakeOfSize(r.Size); key != 0 {
			return handle.Whole(a.id, key, r.Size), nil
		}
	}
	if a.config.Stacks && r.Resizes == 0 {
		r.Stack = callstack.Caller()
	}
	if s.terms.IsClaim && r.Wait && a.config.Host {
		s.noteJob()
	}
	record := a.box.Begin()
	c := &record.Body
	c.op, c.scope, c.future, c.blocked = opRequest, s, nil, nil
	c.request = *r
	a.box.Run(record)
	key, blocked, err := c.key, c.blocked, c.err
	r.Size, r.Stream, r.Dirty = c.request.Size, c.request.Stream, c.request.Dirty
	a.box.End(record)
	if blocked != nil {
		key, r.Dirty, err = a.wait(ctx, blocked)
	}
	if err != nil {
		return handle.Ref{}, err
	}
	if !r.Dirty || r.Resizes != 0 { // a Resize clears the memory itself, after it has copied
		return s.Granted(key, r.Size), nil
	}
	return handle.Ready(ctx, s.Granted(key, r.Size), r)
}

// RequestFuture is Request without blocking. A parked future holds no goroutine.
func (s *Scope) RequestFuture(ctx context.Context, r request.Request) *handle.Future {
	a := s.actor
	if ctx.Err() != nil {
		return handle.Failed(request.Ended(ctx, a.config.Place))
	}
	f := handle.NewFuture(ctx)
	if a.config.Stacks && r.Stack == (callstack.Stack{}) {
		r.Stack = callstack.Caller()
	}
	reply := &futureReply{future: f, scope: s}
	c := call{op: opRequest, scope: s, request: r, future: reply}
	a.send(&c)
	if reply.waiter.Reply == nil {
		reply.waiter.Request = c.request
		reply.Answer(c.key, c.err)
		return f
	}
	reply.watch(ctx)
	f.Parked(func() { a.send(&call{op: opWithdraw, waiter: &reply.waiter}) })
	return f
}

// park runs in the turn of a request that must wait.
func (a *Actor) park(c *call) {
	now := time.Now()
	if c.future != nil {
		c.future.waiter.Reply = c.future
		c.scope.budget.Park(&c.future.waiter, &c.request, now)
	} else {
		c.blocked = a.newBlockedCall(now)
		c.scope.budget.Park(&c.blocked.waiter, &c.request, now)
	}
}

// callerContext lets a turn see that a caller's context has ended, so that it grants nothing to a caller that has left. It
// keeps only the Done channel, because a context's methods are foreign code, which a turn may not call.
type callerContext struct{ done atomic.Value }

// watch is called only once a request has parked, because Done allocates.
func (c *callerContext) watch(ctx context.Context) { c.done.Store(ctx.Done()) }

func (c *callerContext) Abandoned() bool {
	done, _ := c.done.Load().(<-chan struct{})
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// A futureReply is the lending.Reply of a future.
type futureReply struct {
	callerContext
	waiter lending.Waiter
	future *handle.Future
	scope  *Scope
}

func (r *futureReply) Answer(key ledger.Key, err error) {
	if err != nil {
		r.future.Fail(err)
	} else {
		r.future.Grant(r.scope.Granted(key, r.waiter.Request.Size), &r.waiter.Request)
	}
}

// A blockedCall is the lending.Reply of a goroutine that blocks.
type blockedCall struct {
	callerContext
	waiter   lending.Waiter
	key      ledger.Key
	err      error
	answered chan struct{} // has room for the one signal
	inBubble bool
}

// newBlockedCall reuses an earlier call's record, except in a bubble of testing/synctest, whose channels must stay inside
// it.
func (a *Actor) newBlockedCall(now time.Time) *blockedCall {
	b, bubbled := (*blockedCall)(nil), process.InBubble(now)
	if !bubbled {
		b, _ = a.calls.Get().(*blockedCall)
	}
	if b == nil {
		b = &blockedCall{answered: make(chan struct{}, 1), inBubble: bubbled}
	}
	b.waiter.Reply = b
	return b
}

func (b *blockedCall) Answer(key ledger.Key, err error) {
	b.key, b.err = key, err
	b.answered <- struct{}{}
}

// wait blocks for the answer, and withdraws the request when ctx ends. A grant that wins that race stands.
func (a *Actor) wait(ctx context.Context, b *blockedCall) (key ledger.Key, dirty bool, err error) {
	if ctx.Done() == nil {
		<-b.answered
	} else {
		b.watch(ctx)
		select {
		case <-b.answered:
		case <-ctx.Done():
			a.send(&call{op: opWithdraw, waiter: &b.waiter})
			<-b.answered
		}
	}
	key, dirty, err = b.key, b.waiter.Request.Dirty, b.err
	if !b.inBubble {
		*b = blockedCall{answered: b.answered}
		a.calls.Put(b)
	}
	if err != nil {
		return 0, false, request.Because(err, ctx.Err())
	}
	return key, dirty, nil
}

// Await runs park in a turn, which must answer the waiter or park it, and blocks for that answer. ctx ends the wait.
func (s *Scope) Await(ctx context.Context, park func(*Budget, *lending.Waiter)) error {
	_, err := s.AwaitKey(ctx, park)
	return err
}

// AwaitKey is Await for an answer with a handle.
func (s *Scope) AwaitKey(ctx context.Context, park func(*Budget, *lending.Waiter)) (ledger.Key, error) {
	return s.awaitIn(ctx, opWork, park)
}

// AwaitKeyLightly is AwaitKey that recalls no lease, as DoLightly.
func (s *Scope) AwaitKeyLightly(ctx context.Context, park func(*Budget, *lending.Waiter)) (ledger.Key, error) {
	return s.awaitIn(ctx, opLightWork, park)
}

func (s *Scope) awaitIn(ctx context.Context, op op, park func(*Budget, *lending.Waiter)) (ledger.Key, error) {
	blocked := s.actor.newBlockedCall(time.Now())
	if err := s.do(op, func(b *Budget) error {
		park(b, &blocked.waiter)
		return nil
	}); err != nil {
		return 0, err
	}
	key, _, err := s.actor.wait(ctx, blocked)
	return key, err
}
