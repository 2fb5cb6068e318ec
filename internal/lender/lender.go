package lender

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/mailbox"
)

// DefaultMaxWaiters bounds the memory that parked requests take.
const DefaultMaxWaiters = 1 << 20

// Heritage is what a device passes on to its pools.
type Heritage struct {
	System *actor.ActorSystem
	Info   devices.Info
	Limit  int64
	Unit   int  // every size is rounded up to this, and every address is a multiple of it
	Host   bool // the CPU can address the memory
	Stacks bool
	Checks func(error) // reports a misuse; nil while checks are off
	// LeakError makes the error that users know, whose type lives above this package.
	LeakError func(out []Holding, cause error) error
}

// Kind is a kind of actor.
type Kind string

// The kinds.
const (
	KindDevice Kind = "device"
	KindPool   Kind = "pool"
	KindQueue  Kind = "queue"
)

// Config describes an actor.
type Config struct {
	Heritage
	Kind       Kind
	Name       string // made from the kind if empty
	MaxWaiters int
	Grace      time.Duration // how long a waiter waits before it may pass a larger one; 0 if all are one size
	Parent     Backend       // nil for a device
}

// Lender is the outside of an actor. No method may be called in a turn unless it says that it does not wait.
type Lender struct {
	id          IssuerID
	config      Config
	name        string
	incarnation uint64
	born        time.Time
	pid         *actor.PID
	box         *mailbox.Mailbox[Call]
	desk        *Desk
	waiters     sync.Pool
	closed      chan struct{}
}

// running finds the issuer of a handle, by incarnation, among the actors of this process that have not stopped.
var running sync.Map

// Spawn starts an actor around the stock that open makes.
func Spawn(config Config, open func(*Desk) (Stock, error)) (*Lender, error) {
	l := &Lender{config: config, name: config.Name, incarnation: rand.Uint64(), born: time.Now(), closed: make(chan struct{})}
	if l.name == "" {
		l.name = "allot-" + string(config.Kind) + config.System.ProcessRegistry.NextId()
	}
	l.waiters.New = func() any { return &Waiter{answered: make(chan struct{}, 1)} }
	l.desk = &Desk{
		lender:      l,
		ledger:      ledger.New(),
		owners:      owners{byName: map[ownerName]*owner{}, byID: make([]*owner, 1)},
		connections: map[uint64]*connection{},
		parked:      map[askerID][]*Waiter{},
		tails:       map[ledger.BlockID]*step{},
		closure:     closure{children: map[*Lender]struct{}{}},
	}
	l.box = mailbox.New(config.System, (*handler)(l.desk))
	if report := config.Checks; report != nil {
		l.desk.checks = checks.NewBook(l.Place(), func(err error) { l.box.Later(func() { report(err) }) })
	}
	var err error
	if l.desk.stock, err = open(l.desk); err != nil {
		return nil, err
	}

	l.id = Seat(l)
	running.Store(l.incarnation, l)
	if l.pid, err = l.box.Spawn(l.name); err != nil {
		l.unlist()
		return nil, fmt.Errorf("%w: %v: cannot spawn %q: %w", core.ErrInvalid, l.Place(), l.name, err)
	}
	return l, nil
}

func (l *Lender) unlist() {
	running.Delete(l.incarnation)
	l.id.Leave()
}

// PID gives the door for messages.
func (l *Lender) PID() *actor.PID { return l.pid }

// Heritage gives what pools take from this actor.
func (l *Lender) Heritage() *Heritage { return &l.config.Heritage }

// Place says where the memory is.
func (l *Lender) Place() core.Place { return l.config.Info.Place }

// Identity gives what a messages.Handle knows this actor by.
func (l *Lender) Identity() (name string, incarnation uint64) { return l.name, l.incarnation }

// Post queues a turn for do, and does not wait.
func (l *Lender) Post(do func()) { l.box.Post(work(do), nil) }

// Do runs do in a turn.
func (l *Lender) Do(do func(*Desk) error) error {
	var err error
	c := Call{Op: opMessage, payload: work(func() { err = do(l.desk) })}
	if l.send(&c); c.Err != nil {
		return c.Err
	}
	return err
}

// await runs start in a turn, and gives what that passes to finish, then or later. It returns early when ctx ends.
func await[T any](ctx context.Context, l *Lender, start func(d *Desk, finish func(T))) (answer T, err error) {
	if ctx.Err() == nil {
		answers := make(chan T, 1)
		l.Post(func() { start(l.desk, func(answer T) { answers <- answer }) })
		select {
		case answer = <-answers:
			return answer, nil
		case <-ctx.Done():
		}
	}
	return answer, fmt.Errorf("allot: %v: %w", l.Place(), ctx.Err())
}

// Ask gives what question finds in a turn. It returns early when ctx ends.
func Ask[T any](ctx context.Context, l *Lender, question func(*Desk) T) (T, error) {
	return await(ctx, l, func(d *Desk, finish func(T)) { finish(question(d)) })
}

// send runs a call's turn, and leaves the answer in it. The hottest calls spare themselves its two copies.
func (l *Lender) send(c *Call) {
	r := l.box.Begin()
	r.Body = *c
	l.box.Run(r)
	*c = r.Body
	l.box.End(r)
}

// Flush gives back idle memory.
func (l *Lender) Flush(ctx context.Context) error {
	flushErr, err := await(ctx, l, func(d *Desk, finish func(error)) {
		d.stock.Flush(func(err error) {
			if d.checks == nil {
				finish(err)
			} else {
				l.box.Later(func() { finish(err) }) // after the reports of what the flush found
			}
		})
	})
	if err != nil {
		return err
	}
	return flushErr
}
