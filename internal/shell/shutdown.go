package shell

import (
	"context"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
)

// With no buffer out, a shutdown is a few turns from done. Close gives it this long even after its context has ended.
const lastTurns = 250 * time.Millisecond

// shutdown is the part of a Scope that closes it, and first all that is inside it. It is for turns only.
type shutdown struct {
	begun, finished bool
	children        backend.Children // the pools and queues on it, or inside it
	err             error            // for Close to report; final once finished
	ties            line.Line[*lending.Waiter]
	onFinish        []func(error)
	closers         line.Line[chan struct{}] // the calls of Close that wait
	watchers        map[watcherKey]*actor.PID
}

// closedError formats late, since most claims close with nobody to hear it.
type closedError Scope

func (e *closedError) Error() string {
	return fmt.Sprintf("%v: %v: %s lends nothing more", core.ErrClosed, e.actor.config.Place, (*Scope)(e).Name())
}

func (*closedError) Unwrap() error { return core.ErrClosed }

// remember keeps the first error that nobody was there to hear.
func (s *Scope) remember(err error) {
	if s.err == nil && !s.finished {
		s.err = err
	}
}

// Tie parks a waiter until the scope lends nothing more, or the waiter's owner ends. It is for a turn.
func (s *Scope) Tie(w *lending.Waiter) {
	w.Account = &s.Account
	s.actor.state.Waiters.ParkIn(&s.ties, w)
}

// OnFinish calls done in the turn that finishes the shutdown, or now if that is past. It is for a turn.
func (s *Scope) OnFinish(done func(error)) {
	if s.finished {
		done(s.err)
	} else {
		s.onFinish = append(s.onFinish, done)
	}
}

// Begin starts the shutdown. It is for a turn.
func (s *Scope) Begin() {
	if s.begun {
		return
	}
	s.begun = true
	for _, child := range s.children.List() {
		child.BeginClose()
	}
	s.refuse((*closedError)(s))
	for inner := range s.Account.Inner() {
		ScopeOf(inner).Begin()
	}
	if !s.IsRoot() {
		s.actor.state.Books.Accounts.Close(&s.Account)
		s.finishIfIdle()
	}
}

func (s *Scope) refuse(err error) {
	waiters := &s.actor.state.Waiters
	waiters.Refuse(&s.Account, err)
	for s.ties.Len() > 0 {
		waiters.AnswerIn(s.ties.Oldest().Value, 0, err)
	}
}

func (s *Scope) fail(err error) {
	if s.Account.Refusal() != nil {
		return
	}
	s.actor.state.Waiters.Refuse(&s.Account, err)
	for inner := range s.Account.Inner() {
		ScopeOf(inner).fail(err)
	}
	for _, child := range s.children.List() {
		child.Fail(err)
	}
}

func (s *Scope) finishIfIdle() {
	if !s.begun || s.finished || s.children.Len() > 0 || !s.Account.IsEmpty() {
		return
	}
	a := s.actor
	if s.IsRoot() && !a.stopIfIdle() {
		return
	}
	s.finished = true
	if !s.IsRoot() {
		a.state.Books.Accounts.Forget(&s.Account)
		delete(a.state.published, s.serial)
		s.unregister()
		(*keeper)(s.parent).Emptied()
	}
	for closer := range s.closers.All() {
		close(closer)
	}
	for _, done := range s.onFinish {
		done(s.err)
	}
	s.onFinish = nil
}

func (a *Actor) stopIfIdle() bool {
	if !a.state.Books.IsEmpty() {
		return false
	}
	done, err := a.state.Source.Finish()
	a.remember(err)
	if !done {
		return false
	}
	a.state.alarm.stop()
	a.state.Owners.Close()
	a.unregister()
	a.box.Stop()
	if a.config.Parent != nil {
		a.box.Later(func() { a.config.Parent.RemoveChild(a) })
	}
	return true
}

// BeginClose starts a Close, and does not wait.
func (s *Scope) BeginClose() { s.actor.Post(s.Begin) }

// Fail refuses all waiters and later requests, here and inside, with err. Close still works. It does not wait.
func (s *Scope) Fail(err error) { s.actor.Post(func() { s.fail(err) }) }

// Close waits for the scope to finish, or reports what is still out when ctx ends.
func (s *Scope) Close(ctx context.Context) error {
	if !s.IsRoot() && s.beginAndReport() {
		return nil
	}
	closed, closer := make(chan struct{}), new(line.Entry[chan struct{}])
	s.actor.Post(func() { // the root's last turn calls the driver, which must not hold this caller past ctx
		s.Begin()
		if s.finished {
			close(closed)
		} else {
			s.closers.Join(closer, closed)
		}
	})

	select {
	case <-closed:
	case <-ctx.Done():
		defer s.actor.Post(closer.Leave)
		if out, _ := s.Live(context.WithoutCancel(ctx)); len(out) > 0 {
			return s.Config().LeakError(out, ctx.Err())
		}
		select {
		case <-closed:
		case <-time.After(lastTurns):
			return fmt.Errorf("allot: %v: no buffer is out, but copies or driver work are still running, or the release of adopted memory is: %w", s.Config().Place, ctx.Err())
		}
	}
	if !s.IsRoot() {
		return nil
	}
	patient, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastTurns, cancel) })()
	if s.actor.awaitOwnWork(patient) != nil {
		return fmt.Errorf("allot: %v: a report of misuse is still running: %w", s.Config().Place, ctx.Err())
	}
	return s.err
}

// beginAndReport is the turn of a share's or claim's Close.
func (s *Scope) beginAndReport() (finished bool) {
	box := s.actor.box
	r := box.Begin()
	r.Body.op, r.Body.scope = opClose, s
	box.Run(r)
	finished = r.Body.finished
	box.End(r)
	return finished
}

// AddChild makes a pool or queue close with this scope, which waits for it.
func (s *Scope) AddChild(child backend.Child) error {
	return s.actor.Do(func(*State) error {
		if err := s.Account.Refusal(); err != nil {
			return err
		}
		for outer := s; outer != nil; outer = outer.parent {
			outer.children.Add(child)
		}
		return nil
	})
}

// RemoveChild undoes AddChild, and does not wait.
func (s *Scope) RemoveChild(child backend.Child) {
	s.actor.Post(func() {
		for outer := s; outer != nil; outer = outer.parent {
			outer.children.Remove(child)
		}
		(*keeper)(s).Emptied()
	})
}
