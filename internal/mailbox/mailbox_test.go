package mailbox

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// runner is an actor whose calls are functions.
type runner struct{ *Mailbox[func()] }

func (r *runner) Receive(ctx actor.Context) {
	if record, ok := ctx.Message().(*Record[func()]); ok {
		r.Handle(&record.Body)
	}
}

func (*runner) Handle(call *func())                          { (*call)() }
func (*runner) Wrap(call *func(), message any, _ *actor.PID) { *call, _ = message.(func()) }
func (*runner) Crashed(*func(), any)                         {}
func (r *runner) Deliver(message any, sender *actor.PID)     { r.Post(message, sender) }
func (*runner) Undelivered(*actor.PID, any)                  {}

func (r *runner) call(turn func()) {
	record := r.Begin()
	record.Body = turn
	r.Run(record)
	r.End(record)
}

func spawnRunner(t *testing.T) *runner {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	r := new(runner)
	r.Mailbox = New(system, r, new(atomic.Int32))
	_, err := r.Spawn("runner")
	require.NoError(t, err)
	return r
}

func TestNoCallerIsHeldCaptive(t *testing.T) {
	r, free := spawnRunner(t), make(chan struct{})
	var again func()
	again = func() {
		select {
		case <-free:
		default:
			r.Post(again, nil) // so the queue is never empty
		}
	}
	r.call(again)
	close(free)
}

func TestPostedTurnNeverRunsOnItsSender(t *testing.T) {
	r, returned, ran := spawnRunner(t), make(chan struct{}), false
	r.Post(func() {
		<-returned
		ran = true
	}, nil)
	close(returned)
	r.call(func() { require.True(t, ran, "a later call overtook it") })
}

func TestOutboxKeepsTheOrderOfTurnsThroughPanicsAndCallsBack(t *testing.T) {
	const callers, each = 8, 500
	r, turns := spawnRunner(t), 0
	sent := make(chan int, callers*each)
	var group sync.WaitGroup
	for range callers {
		group.Go(func() {
			for range each {
				r.call(func() {
					turn := turns
					turns++
					r.Later(func() {
						r.call(func() {})
						if sent <- turn; turn%100 == 0 {
							panic("in a receiver")
						}
					})
				})
			}
		})
	}
	group.Wait()
	for want := range callers * each {
		require.Equal(t, want, <-sent)
	}
}
