package owners

import (
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// A watch is an actor.Process that watches exactly one actor. So a Terminated that reaches it can only be about that actor,
// even if another has the same name. Its methods send, and so run outside turns.
type watch struct {
	system  *actor.ActorSystem
	target  *actor.PID
	process actor.Process       // the target's
	onEnd   func(onlyLost bool) // onlyLost says that the link to its node has ended, and the actor may not have

	self  *actor.PID
	ended atomic.Bool // Unwatch would only dial a lost node again
}

func (w *watch) start() {
	if w.process == w.system.DeadLetter {
		w.onEnd(false)
		return
	}
	// The target knows its watchers by name, and may have some from another system.
	w.self, _ = w.system.ProcessRegistry.Add(w, UniqueName(w.system, "allot-watcher")+"@"+w.system.ID)
	// A PID remembers the process that it first reached. So news that races stop still comes here, and is no dead letter.
	actor.NewRootContext(w.system, nil).Send(w.self, nil)
	w.process.SendSystemMessage(w.target, &actor.Watch{Watcher: w.self})
}

func (w *watch) stop() {
	if w.self == nil {
		return
	}
	if !w.ended.Load() {
		w.process.SendSystemMessage(w.target, &actor.Unwatch{Watcher: w.self})
	}
	w.system.ProcessRegistry.Remove(w.self)
}

func (*watch) SendUserMessage(*actor.PID, any) {}
func (*watch) Stop(*actor.PID)                 {}

func (w *watch) SendSystemMessage(_ *actor.PID, message any) {
	if end, ok := message.(*actor.Terminated); ok {
		w.ended.Store(true)
		w.onEnd(end.Why == actor.TerminatedReason_AddressTerminated)
	}
}
