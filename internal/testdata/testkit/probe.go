package testkit

import (
	"log/slog"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/messages"
)

func QuietSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
}

// A Probe is an actor that sends messages, and hands their answers to the test.
type Probe struct {
	system  *actor.ActorSystem
	Pid     *actor.PID
	answers chan Answer
}

type Answer interface{ GetId() uint64 }

func NewProbe(system *actor.ActorSystem) *Probe {
	p := &Probe{system: system, answers: make(chan Answer, 1024)}
	p.Pid = system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if a, ok := ctx.Message().(Answer); ok {
			p.answers <- a
		}
	}))
	return p
}

func (p *Probe) Send(to *actor.PID, requests ...Answer) {
	for _, request := range requests {
		p.system.Root.RequestWithCustomSender(to, request, p.Pid)
	}
}

func (p *Probe) Stop(t testing.TB) { require.NoError(t, p.system.Root.StopFuture(p.Pid).Wait()) }

func Expect[T Answer](t testing.TB, p *Probe, id uint64) T {
	t.Helper()
	got := Receive(t, p.answers)
	a, ok := got.(T)
	require.True(t, ok && got.GetId() == id, "got %T %v, want %T with id %d", got, got, a, id)
	return a
}

func Ask[T Answer](t testing.TB, p *Probe, to *actor.PID, request Answer) T {
	t.Helper()
	p.Send(to, request)
	return Expect[T](t, p, request.GetId())
}

func Refused(t testing.TB, p *Probe, to *actor.PID, request Answer, want error) {
	t.Helper()
	require.ErrorIs(t, Ask[*messages.Failed](t, p, to, request), want)
}

var SharedSystem = sync.OnceValue(QuietSystem)

// Collect gathers the next answers by id, and fails on any Failed.
func Collect(t *testing.T, p *Probe, n int) map[uint64]Answer {
	answers := map[uint64]Answer{}
	for range n {
		a := Receive(t, p.answers)
		failed, _ := a.(*messages.Failed)
		require.Nil(t, failed)
		answers[a.GetId()] = a
	}
	return answers
}
