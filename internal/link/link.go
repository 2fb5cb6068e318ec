// Package link is the client's side of a connection to a device on another node. It turns typed calls into the messages
// of the protocol, and keeps no allocator state: the device's actor has all of that.
package link

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

// A tenth of the device's lease.
const renewEvery = time.Second

// Link is a backend.Backend and a handle.Issuer. It is an actor.Process too, to which the answers come.
type Link struct {
	config       backend.DeviceConfig
	device, self *actor.PID
	process      actor.Process // the device's
	timeout      time.Duration
	attached     *messages.Attached
	id           handle.IssuerID
	window       chan struct{} // a place for each chunk in flight
	lost         chan struct{}
	pools        poolBooks

	mu       sync.Mutex // guards the table of open questions, and what follows it
	lastID   uint64
	pending  map[uint64]func(answer, error)
	heard    time.Time
	renewal  *time.Timer
	err      error // why the link is lost
	closing  bool
	final    *messages.Stats // as of Close
	children backend.Children
}

type answer interface{ GetId() uint64 }

// Dial attaches to a device. Of config it needs System and LeakError.
func Dial(ctx context.Context, config backend.DeviceConfig, device *actor.PID, timeout time.Duration) (*Link, error) {
	registry := config.System.ProcessRegistry
	// A PID remembers the process that it first reached, which may be in another system. So this is a copy.
	l := &Link{
		config: config, device: actor.NewPID(device.Address, device.Id), timeout: timeout, heard: time.Now(),
		window: make(chan struct{}, windowChunks), lost: make(chan struct{}),
		pending: map[uint64]func(answer, error){},
		pools:   poolBooks{keys: map[ledger.Key]struct{}{}, open: map[uint64]int{}},
	}
	l.config.Place = core.Place{Kind: "device", Node: device.Address}
	var reachable bool
	l.process, reachable = registry.Get(l.device)
	if !reachable {
		return nil, fmt.Errorf("%w: there is no actor %s/%s; for another node, call node.Start first", core.ErrDevice, device.Address, device.Id)
	}
	l.self, _ = registry.Add(l, "allot-link"+registry.NextId())
	l.process.SendSystemMessage(l.device, &actor.Watch{Watcher: l.self})

	var err error
	l.attached, err = ask[*messages.Attached](ctx, l, timed, func(id uint64) answer { return &messages.Attach{Id: id} })
	if err != nil {
		l.hangUp(err)
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.config.Place.Kind, l.config.Place.Index = l.attached.Kind, int(l.attached.Index)
	l.config.Limit, l.config.Unit = l.attached.Limit, max(int(l.attached.Unit), 1)
	l.id = handle.Register(l, l.config.Place, false)
	l.renewal = time.AfterFunc(l.renewalInterval(), l.renew)
	return l, nil
}

func (l *Link) renewalInterval() time.Duration { return min(renewEvery, l.timeout/4) }

func (l *Link) renew() {
	l.mu.Lock()
	silence, hasPools := time.Since(l.heard), l.children.Len() > 0
	if l.err == nil {
		l.renewal.Reset(l.renewalInterval())
	}
	l.mu.Unlock()
	if silence >= l.timeout {
		l.tell(&messages.Detach{Connection: l.attached.Connection}) // it may be lost in one direction only
		l.lose(l.failure("the link is lost: nothing has come for %v", l.timeout))
		return
	}
	if hasPools {
		l.countWaiters()
	}
	l.post(func(id uint64) answer { return &messages.Renew{Id: id, Connection: l.attached.Connection} }, func(_ answer, err error) {
		if err != nil {
			l.lose(err)
		}
	})
}

func (l *Link) failure(format string, args ...any) error {
	return fmt.Errorf("%w: %s/%s: %s", core.ErrDevice, l.device.Address, l.device.Id, fmt.Sprintf(format, args...))
}

// lose ends every open question, and all later ones, with err. A link is never mended: the device has freed its buffers.
func (l *Link) lose(err error) {
	l.mu.Lock()
	if l.err != nil {
		l.mu.Unlock()
		return
	}
	pending := l.pending
	l.err, l.pending = err, nil
	close(l.lost)
	if l.renewal != nil {
		l.renewal.Stop()
	}
	for _, pool := range l.children.List() {
		pool.Fail(err)
	}
	l.mu.Unlock()
	for _, answered := range pending {
		answered(nil, err)
	}
}

func (l *Link) hangUp(err error) {
	if !l.isLost() {
		l.process.SendSystemMessage(l.device, &actor.Unwatch{Watcher: l.self})
	}
	l.lose(err)
	l.config.System.ProcessRegistry.Remove(l.self)
}

func (l *Link) isLost() bool {
	select {
	case <-l.lost:
		return true
	default:
		return false
	}
}
