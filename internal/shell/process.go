package shell

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/mailbox"
)

// process is a share or claim as an actor.Process, so that it has a PID at the cost of no actor.
type process Scope

// PID is where the scope's messages go. A share or claim without a name gets it here.
func (s *Scope) PID() *actor.PID {
	if s.pid.Load() == nil {
		_ = s.actor.Do(func(*State) error { // it calls no foreign code
			s.PIDInTurn()
			return nil
		})
	}
	return s.pid.Load()
}

// PIDInTurn is PID for a turn.
func (s *Scope) PIDInTurn() *actor.PID {
	if s.finished {
		s.pid.CompareAndSwap(nil, s.actor.config.System.NewLocalPID(s.Name()))
	}
	for name := s.Name(); s.pid.Load() == nil && !s.register(name); {
		name += "+" // an actor of the user's has taken it
	}
	return s.pid.Load()
}

func (s *Scope) register(name string) bool {
	system := s.actor.config.System
	pid, added := system.ProcessRegistry.Add((*process)(s), name)
	if added {
		// A PID remembers the process that it first reached. So a message that races the end is answered, and no dead letter.
		actor.NewRootContext(system, nil).Send(pid, nil)
		s.pid.Store(pid)
	}
	return added
}

// unregister frees the name, and then tells the watchers.
func (s *Scope) unregister() {
	if pid := s.pid.Load(); pid != nil {
		s.actor.config.System.ProcessRegistry.Remove(pid)
	}
	for _, watcher := range s.watchers {
		s.tellOfEnd(watcher)
	}
	s.watchers = nil
}

func (s *Scope) tellOfEnd(watcher *actor.PID) {
	s.actor.box.LaterFor(watcher, func() {
		if process, exists := s.actor.config.System.ProcessRegistry.Get(watcher); exists {
			process.SendSystemMessage(watcher, &actor.Terminated{Who: s.pid.Load()})
		}
	})
}

func (p *process) SendUserMessage(_ *actor.PID, envelope any) {
	mailbox.Unwrap(envelope, func(message any, sender *actor.PID) {
		if message != nil {
			p.actor.protocol.Deliver((*Scope)(p), message, sender)
		}
	})
}

func (p *process) SendSystemMessage(pid *actor.PID, message any) {
	switch m := message.(type) {
	case *actor.Stop:
		p.Stop(pid)
	case *actor.Watch:
		p.actor.Post(func() { p.watch(m.Watcher) })
	case *actor.Unwatch:
		p.actor.Post(func() { delete(p.watchers, watcherKey{m.Watcher.GetAddress(), m.Watcher.GetId()}) })
	}
}

func (p *process) Stop(*actor.PID) { (*Scope)(p).BeginClose() }

type watcherKey struct{ address, id string }

func (p *process) watch(watcher *actor.PID) {
	switch {
	case watcher == nil:
	case p.finished:
		(*Scope)(p).tellOfEnd(watcher)
	case p.watchers == nil:
		p.watchers = map[watcherKey]*actor.PID{{watcher.Address, watcher.Id}: watcher}
	default:
		p.watchers[watcherKey{watcher.Address, watcher.Id}] = watcher
	}
}
