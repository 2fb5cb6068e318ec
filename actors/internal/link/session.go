// Package link is the client's side of a connection to a device on another node. It turns typed calls into the messages
// of the protocol, and keeps no allocator state: the device's actor has all of that.
package link

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/sharedfile"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

const defaultTimeout = 10 * time.Second

// A session is one connection: its open questions, its renewal and its loss. It is the actor.Process to which the answers come.
type session struct {
	root         Link
	config       backend.DeviceConfig
	device, self *actor.PID
	process      actor.Process // the device's
	timeout      time.Duration
	pace         pace
	network      *wire.Network // nil if the device is in this very actor system
	attached     *messages.Attached
	id           handle.IssuerID
	window       window
	clock        farClock
	detours      sync.Map                // *detour by ledger.Key
	alive        context.Context         // ends when the link is lost; its cause says why
	markLost     context.CancelCauseFunc // call it only with mu held
	lastID       atomic.Uint64
	subscribers  sync.Map // of OnPressure: *subscriber by the id of the subscription
	pools        poolBooks
	mapping      *sharedfile.Mapping // or nil
	channel      wire.Channel        // nil if all bytes go as messages

	mu      sync.Mutex // guards the fields below, and those that each Link marks
	pending map[uint64]func(message, error)
	moved   time.Time // when bulk bytes last moved
	heard   time.Time
	renewal *time.Timer

	heardDirectly time.Time // when a direct renewal was last answered
	mendedBy      time.Time // when TCP will have recovered from the last partition
}

// A message is a question or an answer. An answer echoes the id of its question.
type message interface{ GetId() uint64 }

// Dial attaches to a device. Of config it needs System and LeakError. A timeout of 0 means the default.
func Dial(ctx context.Context, config backend.DeviceConfig, device *actor.PID, timeout time.Duration, mapped bool) (*Link, error) {
	registry := config.System.ProcessRegistry
	// A PID remembers the process that it first reached, which may be in another system. So this is a copy.
	s := &session{
		config: config, device: actor.NewPID(device.Address, device.Id), timeout: cmp.Or(timeout, defaultTimeout), heard: time.Now(),
		window: window{places: make(chan struct{}, mostChunksInFlight)}, pending: map[uint64]func(message, error){},
		pools: poolBooks{keys: map[ledger.Key]struct{}{}, open: map[uint64]int{}},
	}
	s.alive, s.markLost = context.WithCancelCause(context.Background())
	s.config.Place = core.Place{Kind: "device", Node: device.Address}
	var reachable bool
	s.process, reachable = registry.Get(s.device)
	if !reachable {
		return nil, fmt.Errorf("%w: there is no actor %s/%s; for another node, call node.Start first", core.ErrDevice, device.Address, device.Id)
	}
	if !owners.IsLocal(config.System, device) {
		s.network = wire.NetworkOf(config.System)
	}
	if err := s.meet(ctx); err != nil {
		return nil, err
	}
	s.self, _ = registry.Add(s, owners.UniqueName(config.System, "allot-link"))
	actor.NewRootContext(config.System, nil).Send(s.self, nil) // a PID with no address is an owner only once it has carried a message
	s.process.SendSystemMessage(s.device, &actor.Watch{Watcher: s.self})

	var err error
	s.attached, err = ask[*messages.Attached](ctx, s, timed, &messages.Attach{Id: s.newID(), Version: wire.Version, Process: int64(os.Getpid())})
	if err == nil {
		err = wire.CheckVersion(config.System, device, s.attached.Version)
	}
	if err == nil && mapped {
		err = s.openMapping()
	}
	if err != nil {
		if s.attached != nil {
			s.tell(&messages.Detach{Connection: s.attached.Connection})
		}
		s.hangUp(err)
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config.Place.Kind, s.config.Place.Index = s.attached.Kind, int(s.attached.Index)
	s.config.Limit, s.config.Unit = s.attached.Limit, max(int(s.attached.Unit), 1)
	s.root.session, s.root.pid, s.root.kind = s, s.device, cmp.Or(s.attached.BudgetKind, "device")
	s.root.terms = backend.Terms{IsClaim: s.root.kind == "claim", Limit: s.attached.Limit, Defaults: request.OptionsOf(s.attached.Defaults)}
	s.id = handle.Register(forwarder{issuer{s}}, s.config.Place, s.config.Host, handle.Direct{})
	s.clock.heard(transfer.Instant(s.attached.Clock))
	if s.network != nil && !s.isLost() {
		s.channel, _ = s.network.Dial(s.device.Address) // without a channel, messages will do
	}
	s.pace = paceOf(s.attached.Lease.AsDuration(), timeout)
	s.renewal = time.AfterFunc(s.pace.interval, s.renew)
	return &s.root, nil
}

// meet makes sure that messages can go both ways. Without it, a server that cannot dial back would only be silent.
func (s *session) meet(caller context.Context) error {
	if s.network == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(caller, s.timeout)
	defer cancel()
	err := s.network.Meet(ctx, s.device.Address)
	if err == nil {
		return nil
	}
	// The server is told the deadline, and may give up a moment before the caller's timer fires.
	if deadline, has := caller.Deadline(); has && !time.Now().Before(deadline) {
		<-caller.Done()
	}
	if caller.Err() != nil {
		return fmt.Errorf("%w: %w", s.failure("%v", err), caller.Err())
	}
	return s.failure("%v", err)
}

func (s *session) failure(format string, args ...any) error {
	return fmt.Errorf("%w: %s/%s: %s", core.ErrDevice, s.device.Address, s.device.Id, fmt.Sprintf(format, args...))
}

// lose ends every open question, and all later ones, with err. A link is never mended: the device has freed its buffers.
func (s *session) lose(err error) {
	s.mu.Lock()
	if s.isLost() {
		s.mu.Unlock()
		return
	}
	pending := s.pending
	s.pending = nil
	s.markLost(err)
	if s.renewal != nil {
		s.renewal.Stop()
	}
	for _, pool := range s.root.children.List() {
		pool.Fail(err)
	}
	_ = s.closeMapping(err) // nobody is there to hear
	channel := s.channel
	s.mu.Unlock()
	if channel != nil {
		go channel.Close() // which ends its transfers
	}
	for _, answered := range pending {
		answered(nil, err)
	}
}

func (s *session) hangUp(err error) {
	if !s.isLost() {
		s.process.SendSystemMessage(s.device, &actor.Unwatch{Watcher: s.self})
	}
	s.lose(err)
	s.config.System.ProcessRegistry.Remove(s.self)
}

// lostBy says why the link is lost, or is nil.
func (s *session) lostBy() error { return context.Cause(s.alive) }

func (s *session) isLost() bool { return s.alive.Err() != nil }

// checkOwner refuses an owner in this process that the device would not find under this node's address.
func (s *session) checkOwner(pid *actor.PID) error {
	system := s.config.System
	if pid == nil || !owners.IsLocal(system, pid) {
		return nil
	}
	process, err := owners.Find(system, pid)
	if registered, _ := system.ProcessRegistry.Get(pid); err == nil && process != registered {
		return fmt.Errorf("%w: %v: the owner %s is not on the connection's actor system", core.ErrInvalid, s.place(), pid.Id)
	}
	return err
}

// remotePID gives a PID as another node must see it.
func (s *session) remotePID(pid *actor.PID) *actor.PID {
	if pid != nil && pid.Address != s.config.System.Address() && owners.IsLocal(s.config.System, pid) {
		return s.config.System.NewLocalPID(pid.Id)
	}
	return pid
}

func (s *session) place() core.Place { return s.config.Place }
