package shell

import (
	"context"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
)

// With no buffer out, a shutdown is a few turns from done. Close gives it this long even after its context has ended.
const lastTurns = 250 * time.Millisecond

// Shutdown is the part of an actor's State that closes it, and its children first.
type Shutdown struct {
	actor           *Actor
	children        backend.Children
	begun, finished bool
	err             error // for Close to report; final once finished
	onFinish        []func(error)
}

// remember keeps the first error that nobody was there to hear.
func (sd *Shutdown) remember(err error) {
	if sd.err == nil && !sd.finished {
		sd.err = err
	}
}

// OnFinish calls done in the turn that finishes the shutdown, or now if that is past.
func (sd *Shutdown) OnFinish(done func(error)) {
	if sd.finished {
		done(sd.err)
	} else {
		sd.onFinish = append(sd.onFinish, done)
	}
}

// Begin starts the shutdown.
func (sd *Shutdown) Begin() {
	if sd.begun {
		return
	}
	sd.begun = true
	config := &sd.actor.config
	sd.actor.state.Waiters.RefuseAll(fmt.Errorf("%w: %v: %s lends nothing more", core.ErrClosed, config.Place, config.Name), time.Now())
	for _, child := range sd.children.List() {
		child.BeginClose()
	}
}

func (sd *Shutdown) fail(err error) {
	waiters := &sd.actor.state.Waiters
	if waiters.Refusal() != nil {
		return
	}
	waiters.RefuseAll(err, time.Now())
	for _, child := range sd.children.List() {
		child.Fail(err)
	}
}

func (sd *Shutdown) finishIfIdle() {
	a := sd.actor
	if !sd.begun || sd.finished || !a.state.Books.IsEmpty() || sd.children.Len() > 0 {
		return
	}
	done, err := a.state.Source.Finish()
	sd.remember(err)
	if !done {
		return
	}
	sd.finished = true
	a.state.alarm.stop()
	a.state.Owners.EndGroups()
	a.unregister()
	a.box.Stop()
	a.box.Later(func() {
		if a.config.Parent != nil {
			a.config.Parent.RemoveChild(a)
		}
		close(a.closed)
	})
	for _, done := range sd.onFinish {
		done(sd.err)
	}
	sd.onFinish = nil
}

// BeginClose starts a Close, and does not wait.
func (a *Actor) BeginClose() { a.Post(a.state.Shutdown.Begin) }

// Fail refuses all waiters and later requests, here and in the pools, with err. Close still works. It does not wait.
func (a *Actor) Fail(err error) { a.Post(func() { a.state.Shutdown.fail(err) }) }

// Close waits for the actor to stop, or reports what is still out when ctx ends.
func (a *Actor) Close(ctx context.Context) error {
	a.BeginClose()
	select {
	case <-a.closed:
		return a.state.Shutdown.err
	case <-ctx.Done():
	}
	if out, _ := a.Live(context.WithoutCancel(ctx)); len(out) > 0 {
		return a.config.LeakError(out, ctx.Err())
	}
	select {
	case <-a.closed:
		return a.state.Shutdown.err
	case <-time.After(lastTurns):
		return fmt.Errorf("allot: %v: no buffer is out, but copies or driver work are still running: %w", a.config.Place, ctx.Err())
	}
}

// AddChild makes a pool or queue close with this actor, which waits for it.
func (a *Actor) AddChild(child backend.Child) error {
	return a.Do(func(s *State) error {
		if err := s.Waiters.Refusal(); err != nil {
			return err
		}
		s.Shutdown.children.Add(child)
		return nil
	})
}

// RemoveChild undoes AddChild, and does not wait.
func (a *Actor) RemoveChild(child backend.Child) {
	a.Post(func() { a.state.Shutdown.children.Remove(child) })
}
