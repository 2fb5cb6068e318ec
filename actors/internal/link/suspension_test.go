package link_test

import (
	"context"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/internal/owners"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

// A tap is a way to an actor, on which a function sees each message first, and drops it by giving false.
type tap struct {
	actor.Process
	to   *actor.PID
	pass func(*actor.MessageEnvelope) bool
}

func newTap(system *actor.ActorSystem, to *actor.PID, pass func(*actor.MessageEnvelope) bool) *actor.PID {
	process, _ := system.ProcessRegistry.Get(to)
	pid, _ := system.ProcessRegistry.Add(&tap{process, to, pass}, owners.UniqueName(system, "tap"))
	return pid
}

func (t *tap) SendUserMessage(_ *actor.PID, message any) {
	if envelope := actor.WrapEnvelope(message); t.pass(envelope) {
		t.Process.SendUserMessage(t.to, envelope)
	}
}

// connectAhead gives a link that takes the device's clock to be a minute ahead, as it would if all of that machine's clocks had stood
// still for so long. The link's first Write is held up, and is put in held.
func connectAhead(t *testing.T, dev *actors.Device, held chan<- any) *actors.Device {
	system := dev.System()
	return connect(t, dev, newTap(system, dev.PID(), func(question *actor.MessageEnvelope) bool {
		switch question.Message.(type) {
		case *messages.Attach:
			question.Sender = newTap(system, question.Sender, func(answer *actor.MessageEnvelope) bool {
				if attached, ok := answer.Message.(*messages.Attached); ok {
					attached.Clock += int64(time.Minute)
				}
				return true
			})
			system.Root.Send(question.Sender, nil) // a PID is an owner only once it has carried a message
		case *messages.Write:
			select {
			case held <- question:
				return false
			default:
			}
		}
		return true
	}))
}

func TestAServerThatWasSuspendedRefusesAWriteThatWasGivenUp(t *testing.T) {
	for _, writer := range []string{"the same client", "another client", "the server, after a renewal"} {
		t.Run(writer, func(t *testing.T) {
			OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
				held := make(chan any, 1)
				near, other := connectAhead(t, dev, held), connectAhead(t, dev, nil)
				b, old := Alloc(t, dev, 1), Alloc(t, dev, 1)
				Write(t, old, []byte{1})
				through := func(link *actors.Device) actors.Buffer { return Must(link.Buffer(b.Handle())).In(t) }
				require.ErrorIs(t, actors.Copy(withDeadline(t), through(near), old), context.DeadlineExceeded)

				switch writer {
				case "the same client":
					Write(t, through(near), []byte{2})
				case "another client":
					Write(t, through(other), []byte{2})
				default:
					Pass(time.Second)
					Write(t, b, []byte{2})
				}
				dev.System().Root.Send(dev.PID(), <-held)
				require.Equal(t, []byte{2}, Contents(t, b))
				Free(t, b, old)
			})
		})
	}
}
