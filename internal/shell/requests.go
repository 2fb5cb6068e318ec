package shell

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
)

// Request gets a buffer. If the request may wait, ctx ends the wait.
func (s *Scope) Request(ctx context.Context, r *request.Request) (handle.Ref, error) {
	a := s.actor
	if r.Wait && ctx.Err() != nil {
		return handle.Ref{}, request.Ended(ctx, a.config.Place)
	}
	if a.table.IsOpen() && s.IsRoot() && r.IsPlain() {
		if key := a.table.ClaimSize(r.Size); key != 0 {
			return handle.Whole(a.id, key, r.Size), nil
		}
	}
	if a.config.Stacks && r.Resizes == 0 {
		r.Note.Stack = callstack.Caller()
	}
	record := a.box.Begin()
	c := &record.Body
	c.op, c.scope, c.future, c.blocked = opRequest, s, nil, nil
	c.request.Set(r)
	a.box.Run(record)
	key, size, blocked, err := c.key, c.request.Size, c.blocked, c.err
	a.box.End(record)
	if blocked != nil {
		key, err = a.wait(ctx, blocked)
	}
	if err != nil {
		return handle.Ref{}, err
	}
	ref := s.Granted(key, size)
	switch {
	case !r.Zeroed || r.Lazy || r.Resizes != 0:
		return ref, nil
	case r.All != nil:
		return ref, handle.ZeroOrFree(r.Stream, ref.All(r.All)...)
	}
	return handle.Zeroed(ref, r.Stream)
}

// RequestFuture is Request without blocking. A parked future holds no goroutine.
func (s *Scope) RequestFuture(ctx context.Context, r request.Request) *handle.Future {
	a := s.actor
	f := handle.NewFuture(ctx, r.Zeroed, r.Stream)
	if ctx.Err() != nil {
		f.Resolve(handle.Ref{}, request.Ended(ctx, a.config.Place))
		return f
	}
	if a.config.Stacks {
		r.Note.Stack = callstack.Caller()
	}
	reply := &futureReply{future: f, scope: s}
	c := call{op: opRequest, scope: s, request: r, future: reply}
	a.send(&c)
	if reply.waiter.Reply == nil {
		f.Resolve(s.Granted(c.key, c.request.Size), c.err)
		return f
	}
	reply.watch(ctx)
	f.Parked(func() { a.send(&call{op: opWithdraw, waiter: &reply.waiter}) })
	return f
}

// park runs in the turn of a request that must wait.
func (a *Actor) park(c *call) {
	var w *lending.Waiter
	now := time.Now()
	if c.request.Stream != nil {
		a.state.Works.KeepReleasing(c.request.Stream)
	}
	if c.future != nil {
		w = &c.future.waiter
		w.Account, w.Request, w.Reply = &c.scope.Account, c.request, c.future
	} else {
		c.blocked = a.newBlockedCall(&c.scope.Account, &c.request, now)
		w = &c.blocked.waiter
	}
	a.state.Waiters.Park(w, now)
}

// callerContext tells a turn whether a context has ended, without a call of its methods, which are foreign code.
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
	r.future.Resolve(r.scope.Granted(key, r.waiter.Request.Size), err)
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

func (a *Actor) newBlockedCall(account *lending.Account, r *request.Request, now time.Time) *blockedCall {
	b, bubbled := (*blockedCall)(nil), inBubble(now)
	if !bubbled {
		b, _ = a.calls.Get().(*blockedCall)
	}
	if b == nil {
		b = &blockedCall{answered: make(chan struct{}, 1), inBubble: bubbled}
	}
	b.waiter.Account, b.waiter.Request, b.waiter.Reply = account, *r, b
	return b
}

func (b *blockedCall) Answer(key ledger.Key, err error) {
	b.key, b.err = key, err
	b.answered <- struct{}{}
}

// wait blocks for the answer, and withdraws the request when ctx ends. A grant that wins that race stands.
func (a *Actor) wait(ctx context.Context, b *blockedCall) (ledger.Key, error) {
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
	key, err := b.key, b.err
	if !b.inBubble {
		*b = blockedCall{answered: b.answered}
		a.calls.Put(b)
	}
	if err != nil {
		return 0, request.Because(err, ctx.Err())
	}
	return key, nil
}

// Await runs park in a turn, which must answer the waiter or park it, and blocks for that answer. ctx ends the wait.
func (a *Actor) Await(ctx context.Context, park func(*lending.Waiter)) error {
	b := a.newBlockedCall(nil, &request.Request{}, time.Now())
	if err := a.Do(func(*State) error {
		park(&b.waiter)
		return nil
	}); err != nil {
		return err
	}
	_, err := a.wait(ctx, b)
	return err
}
