package lender

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/ledger"
	watching "github.com/allot/allot/internal/owners"
)

// An ownerName has the process of a local actor, because a successor may take its name before we hear of its end.
type ownerName struct {
	address, id string
	process     actor.Process
	via         *connection // if it is on that connection's node, and ends with it
}

// An owner is watched for as long as it has a handle or a waiter. It is its own watcher, an actor.Process, so the news
// of an end is never taken for another's.
type owner struct {
	desk    *Desk
	name    ownerName
	id      ledger.Owner
	uses    int
	waiters map[*Waiter]struct{}
	gone    atomic.Bool // Unwatch would only dial a lost node again

	// These belong to the outbox.
	pid, watcher *actor.PID
	watched      actor.Process
}

type owners struct {
	byName map[ownerName]*owner
	byID   []*owner // 0 is nobody
	unused []ledger.Owner
}

func (o *owner) number() ledger.Owner {
	if o == nil {
		return 0
	}
	return o.id
}

// IsLocal reports whether a PID is on the given system's own node.
func IsLocal(system *actor.ActorSystem, pid *actor.PID) bool { return watching.IsLocal(system, pid) }

func (d *Desk) checkOwner(pid *actor.PID) error {
	if pid == nil {
		return nil
	}
	if _, err := watching.Find(d.lender.config.System, pid); err != nil {
		return fmt.Errorf("%v: %w", d.lender.Place(), err)
	}
	return nil
}

// takeOn counts one more use of a request's owner, until letGo. It gives nil if there is none.
func (d *Desk) takeOn(r *Request) *owner {
	pid := r.Owner
	if pid == nil {
		return nil
	}
	system := d.lender.config.System
	name := ownerName{address: pid.Address, id: pid.Id, via: r.via}
	if IsLocal(system, pid) {
		name.address = ""
		if name.process, _ = watching.Find(system, pid); name.process == nil {
			name.process = system.DeadLetter // it was found a moment ago
		}
	}
	o := d.owners.byName[name]
	if o == nil {
		o = &owner{desk: d, name: name, pid: actor.NewPID(pid.Address, pid.Id), waiters: map[*Waiter]struct{}{}}
		if d.owners.add(o); name.via != nil {
			name.via.owners[o] = struct{}{}
		}
		d.lender.box.Later(o.watch)
	}
	o.uses++
	return o
}

func (all *owners) add(o *owner) {
	all.byName[o.name] = o
	if last := len(all.unused) - 1; last >= 0 {
		o.id, all.unused = all.unused[last], all.unused[:last]
		all.byID[o.id] = o
	} else {
		o.id, all.byID = ledger.Owner(len(all.byID)), append(all.byID, o)
	}
}

func (d *Desk) letGo(o *owner) {
	if o.uses--; o.uses > 0 {
		return
	}
	if delete(d.owners.byName, o.name); o.name.via != nil {
		delete(o.name.via.owners, o)
	}
	d.owners.byID[o.id], d.owners.unused = nil, append(d.owners.unused, o.id)
	d.lender.box.Later(o.unwatch)
}

func (o *owner) watch() {
	system := o.desk.lender.config.System
	registry := system.ProcessRegistry
	if o.watched = o.name.process; o.watched == nil {
		o.watched, _ = registry.Get(o.pid)
	}
	if o.watched == system.DeadLetter {
		o.desk.Post(o.end)
		return
	}
	o.watcher, _ = registry.Add(o, "allot-watcher"+registry.NextId()+"@"+system.ID)
	// A PID remembers the process that it first reached. So news that races unwatch still comes here, and is no dead letter.
	actor.NewRootContext(system, nil).Send(o.watcher, nil)
	o.watched.SendSystemMessage(o.pid, &actor.Watch{Watcher: o.watcher})
}

func (o *owner) unwatch() {
	if o.watcher == nil {
		return
	}
	if !o.gone.Load() {
		o.watched.SendSystemMessage(o.pid, &actor.Unwatch{Watcher: o.watcher})
	}
	o.desk.lender.config.System.ProcessRegistry.Remove(o.watcher)
}

func (*owner) SendUserMessage(*actor.PID, any) {}
func (*owner) Stop(*actor.PID)                 {}

func (o *owner) SendSystemMessage(_ *actor.PID, message any) {
	if _, ok := message.(*actor.Terminated); ok {
		o.gone.Store(true)
		o.desk.Post(o.end)
	}
}

// end cancels the owner's waiters and frees its handles.
func (o *owner) end() {
	d := o.desk
	if c := o.name.via; c != nil && c.self == o {
		d.disconnect(c)
	}
	for w := range o.waiters {
		var err error
		if o.name.via != nil {
			_, err = d.connection(o.name.via.token)
		}
		if err == nil {
			err = fmt.Errorf("%w; its owner %s ended: %w", d.shortage(w.request.Size, nil), o.name.id, context.Canceled)
		}
		d.Answer(w, 0, err)
		d.unsettled = true
	}
	for o.uses > 0 {
		key := d.ledger.Owned(o.id)
		id := d.ledger.Find(key)
		d.ledger.Retire(key)
		d.letGo(o)
		d.drop(id)
	}
}
