package shell

import (
	"context"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/line"
)

// This file closes a budget.
//
// Closing takes two steps, because nothing frees a buffer behind its holder's back. BeginClose makes the budget, and all inside it,
// refuse new requests. It is Closed in the turn that finds it empty, which may be that of a Free long after Close gave up. The
// root's last turn also stops the actor.

// With no buffer out, a shutdown is a few turns from done. Close gives it this long even after its context has ended.
const lastTurns = 250 * time.Millisecond

// closedError is the refusal of a closing scope. It builds its text only when asked, since most claims close without
// refusing anybody.
type closedError Scope

func (e *closedError) Error() string {
	return fmt.Sprintf("%v: %v: %s lends nothing more", core.ErrClosed, e.actor.config.Place, (*Scope)(e).Name())
}

func (*closedError) Unwrap() error { return core.ErrClosed }

// remember keeps the first error that had no caller to go to, for Close to report.
func (b *Budget) remember(err error) {
	if b.err == nil && b.Phase != admission.Closed {
		b.err = err
	}
}

// OnClosed calls done in the turn that finishes the shutdown, or now if that is past.
func (b *Budget) OnClosed(done func(error)) {
	if b.Phase == admission.Closed {
		done(b.err)
	} else {
		b.onClosed = append(b.onClosed, done)
	}
}

// BeginClose starts the shutdown.
func (b *Budget) BeginClose() {
	if b.Phase != admission.Open {
		return
	}
	b.Phase = admission.Closing
	for _, child := range b.children.List() {
		child.BeginClose()
	}
	refusal, waiters := (*closedError)(b.Scope()), &b.State.Waiters
	waiters.Refuse(&b.Budget, refusal)
	for b.ties.Len() > 0 {
		waiters.AnswerIn(b.ties.Oldest().Value, 0, refusal)
	}
	for inner := range b.Inner() {
		budgetOf(inner).BeginClose()
	}
	if !b.IsRoot() {
		b.State.Books.Budgets.Close(&b.Budget)
		b.finishIfIdle()
	}
}

// fail refuses all waiters and later requests with err: in the budget, in those inside it, and in its pools.
func (b *Budget) fail(err error) {
	if b.Refusal != nil {
		return
	}
	b.State.Waiters.Refuse(&b.Budget, err)
	for inner := range b.Inner() {
		budgetOf(inner).fail(err)
	}
	for _, child := range b.children.List() {
		child.Fail(err)
	}
}

func (b *Budget) finishIfIdle() {
	if b.Phase != admission.Closing || b.children.Len() > 0 || !b.IsEmpty() {
		return
	}
	if b.IsRoot() && !b.State.actor.stopIfIdle() {
		return
	}
	b.Phase = admission.Closed
	if !b.IsRoot() {
		b.State.Books.Budgets.Forget(&b.Budget)
		delete(b.State.published, b.Serial)
		b.unregister()
	}
	for closer := range b.closers.All() {
		close(closer)
	}
	for _, done := range b.onClosed {
		done(b.err)
	}
	b.onClosed = nil
}

// stopIfIdle stops a closing actor once nothing is lent and its source has finished, and reports whether it has.
func (a *Actor) stopIfIdle() bool {
	if !a.state.Books.IsEmpty() {
		return false
	}
	done, err := a.state.Source.Finish()
	a.state.Remember(err)
	if !done {
		return false
	}
	a.state.Timers.Close()
	a.state.Owners.Close()
	a.unregister()
	a.box.Stop()
	if a.config.Parent != nil {
		a.box.Later(func() { a.config.Parent.RemoveChild(&a.root) })
	}
	return true
}

// BeginClose starts a Close, and does not wait.
func (s *Scope) BeginClose() { s.Post((*Budget).BeginClose) }

// Fail refuses all waiters and later requests, here and inside, with err. Close still works. It does not wait.
func (s *Scope) Fail(err error) { s.Post(func(b *Budget) { b.fail(err) }) }

// Close waits for the scope to finish, or reports what is still out when ctx ends.
func (s *Scope) Close(ctx context.Context) error {
	_ = ctx.Err() // a nil ctx must panic here, before anything has begun to close
	if !s.isRoot() && s.beginAndReport() {
		return nil
	}
	closed, closer := make(chan struct{}), new(line.Entry[chan struct{}])
	s.Post(func(b *Budget) { // the root's last turn calls the driver, which must not hold this caller past ctx
		b.BeginClose()
		if b.Phase == admission.Closed {
			close(closed)
		} else {
			b.closers.Join(closer, closed)
		}
	})

	select {
	case <-closed:
	case <-ctx.Done():
		defer s.actor.Post(closer.Leave)
		if err := s.giveUp(ctx, closed); err != nil {
			return err
		}
	}
	if !s.isRoot() {
		return nil
	}
	patient, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastTurns, cancel) })()
	if s.actor.awaitOwnWork(patient) != nil {
		return fmt.Errorf("allot: %v: a report of misuse is still running: %w", s.Config().Place, ctx.Err())
	}
	return s.budget.err // final by now
}

// runReport is a frame that awaitOwnWork can look for.
//
//go:noinline
func runReport(report func(error), misuse error) { report(misuse) }

// awaitOwnWork waits for the work that the actor has left in its outbox so far: the reports of misuse, and telling
// Proto.Actor of a stop. It returns at once if it is called from such a report, which would otherwise wait for itself.
func (a *Actor) awaitOwnWork(ctx context.Context) error {
	if a.config.Checks != nil && callstack.Includes("internal/shell.runReport") {
		return nil
	}
	_, err := await(ctx, &a.root, func(_ *Budget, finish func(struct{})) { a.box.Later(func() { finish(struct{}{}) }) })
	return err
}

// giveUp gives the error of a Close whose context has ended, or nil if the scope closes in its last turns.
func (s *Scope) giveUp(ctx context.Context, closed <-chan struct{}) error {
	held, isCut := backend.Leaked(context.WithoutCancel(ctx), s)
	if backend.AnyLive(held) {
		return s.Config().LeakError(held, isCut, ctx.Err())
	}
	select {
	case <-closed:
		return nil
	case <-time.After(lastTurns):
	}
	if held, isCut = backend.Leaked(context.WithoutCancel(ctx), s); len(held) > 0 {
		return s.Config().LeakError(held, isCut, ctx.Err())
	}
	return fmt.Errorf("allot: %v: no buffer is out, but copies or driver work are still running, or the release of adopted memory is: %w", s.Config().Place, ctx.Err())
}

// beginAndReport begins to close a share or claim, and reports whether that turn also finished it. An empty claim so closes
// in one turn, with no heap allocation.
func (s *Scope) beginAndReport() (finished bool) {
	box := s.actor.box
	r := box.Begin()
	r.Body.op, r.Body.scope = opClose, s
	box.Run(r)
	finished = r.Body.finished
	box.End(r)
	return finished
}
