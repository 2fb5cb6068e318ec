package mailbox

import "github.com/asynkron/protoactor-go/actor"

// adapter is the face that a Mailbox shows to Proto.Actor.
type adapter[T any] struct{ m *Mailbox[T] }

func (a adapter[T]) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	a.m.invoker = invoker
}

func (a adapter[T]) Start() {
	if !a.m.gate.release() {
		go a.m.drainInBackground()
	}
	if a.m.outbox.start() {
		go a.m.outbox.flush()
	}
}

func (a adapter[T]) UserMessageCount() int {
	taken := a.m.taken.Load()
	return int(a.m.pushed.Load() - taken)
}

func (a adapter[T]) PostUserMessage(envelope any) { Unwrap(envelope, a.m.handler.Deliver) }

// Unwrap delivers the message in an envelope, or each of a batch.
func Unwrap(envelope any, deliver func(message any, sender *actor.PID)) {
	_, message, sender := actor.UnwrapEnvelope(envelope)
	if batch, ok := message.(actor.MessageBatch); ok {
		for _, inner := range batch.GetMessages() {
			Unwrap(inner, deliver)
		}
		return
	}
	deliver(message, sender)
}

// PostSystemMessage drops the messages of supervision: these actors have no children, and never fail.
func (a adapter[T]) PostSystemMessage(message any) {
	switch message.(type) {
	case *actor.Stop:
		// Stopping now would drop the frees of the buffers that are still out.
		a.m.handler.Deliver(&actor.PoisonPill{}, nil)
	case *actor.Watch, *actor.Unwatch:
		// The watchers belong to the outbox, where the actor is stopped and they are told.
		a.m.outbox.interject(func() { a.m.invoker.InvokeSystemMessage(message) })
	}
}
