package shell

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/mailbox"
)

// This file gives shares and claims their PIDs.
//
// A server may open a claim for each request, so a claim must not cost an actor. Its PID leads to a bare actor.Process,
// which posts each message to the device's mailbox, marked with the scope. A scope without a name registers that process
// only when somebody first asks for its PID. Watch and Stop work as for an actor: Stop begins a Close, and watchers hear of
// its end.

// scopeProcess is a Scope as an actor.Process.
type scopeProcess Scope

// PID is where the scope's messages go. A share or claim without a name gets it here.
func (s *Scope) PID() *actor.PID {
	if s.pid.Load() == nil {
		_ = s.Do(func(b *Budget) error { // it calls no foreign code
			b.PID()
			return nil
		})
	}
	return s.pid.Load()
}

// PID is that of the budget's Scope.
func (b *Budget) PID() *actor.PID {
	s := b.Scope()
	if b.Phase == admission.Closed {
		s.pid.CompareAndSwap(nil, s.actor.config.System.NewLocalPID(s.Name()))
	}
	for name := s.Name(); s.pid.Load() == nil && !s.register(name); {
		name += "+" // an actor of the user's has taken it
	}
	return s.pid.Load()
}

func (s *Scope) register(name string) bool {
	system := s.actor.config.System
	pid, added := system.ProcessRegistry.Add((*scopeProcess)(s), name)
	if added {
		// A PID remembers the process that it first reached. After this empty message the PID no longer needs the registry, so a
		// message that races the scope's end still gets an answer, and does not become a dead letter.
		actor.NewRootContext(system, nil).Send(pid, nil)
		s.pid.Store(pid)
	}
	return added
}

// unregister frees the name, and then tells the watchers.
func (b *Budget) unregister() {
	s := b.Scope()
	if pid := s.pid.Load(); pid != nil {
		s.actor.config.System.ProcessRegistry.Remove(pid)
	}
	for _, watcher := range b.watchers {
		b.tellOfEnd(watcher)
	}
	b.watchers = nil
}

func (b *Budget) tellOfEnd(watcher *actor.PID) {
	s := b.Scope()
	s.actor.box.LaterFor(watcher, func() {
		if process, exists := s.actor.config.System.ProcessRegistry.Get(watcher); exists {
			process.SendSystemMessage(watcher, &actor.Terminated{Who: s.pid.Load()})
		}
	})
}

func (p *scopeProcess) SendUserMessage(_ *actor.PID, envelope any) {
	mailbox.Unwrap(envelope, func(message any, sender *actor.PID) {
		if message != nil {
			p.actor.protocol.Deliver((*Scope)(p), message, sender)
		}
	})
}

func (p *scopeProcess) SendSystemMessage(pid *actor.PID, message any) {
	switch m := message.(type) {
	case *actor.Stop:
		p.Stop(pid)
	case *actor.Watch:
		(*Scope)(p).Post(func(b *Budget) { b.watch(m.Watcher) })
	case *actor.Unwatch:
		(*Scope)(p).Post(func(b *Budget) { delete(b.watchers, watcherKey{m.Watcher.GetAddress(), m.Watcher.GetId()}) })
	}
}

func (p *scopeProcess) Stop(*actor.PID) { (*Scope)(p).BeginClose() }

// A watcherKey is a PID as a comparable value.
type watcherKey struct{ address, id string }

func (b *Budget) watch(watcher *actor.PID) {
	switch {
	case watcher == nil:
	case b.Phase == admission.Closed:
		b.tellOfEnd(watcher)
	case b.watchers == nil:
		b.watchers = map[watcherKey]*actor.PID{{watcher.Address, watcher.Id}: watcher}
	default:
		b.watchers[watcherKey{watcher.Address, watcher.Id}] = watcher
	}
}
