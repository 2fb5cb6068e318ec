package owners

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/slots"
)

// Hooks connect a Registry to its actor.
type Hooks struct {
	// Post queues a turn, from any goroutine.
	Post func(func())
	// After calls a function in a turn, once some time has passed.
	After func(time.Duration, func())
	// Later runs work that sends system messages to an actor after this turn, in order.
	Later func(about *actor.PID, work func())
	// Ended must lead to a Release of every use of the owner. cause is that of the owner's group, or nil. With keepsHandles, Ended
	// must end only the owner's waiters, and is called again once the handles may go.
	Ended func(id ledger.Owner, name string, cause error, keepsHandles bool)
}

// Keep is asked about an owner that is lost: its link or its group has ended, but its process may live on. If that process can still
// touch the owner's memory, Keep gives who keeps the handles, and calls resume in the turn in which they no longer do. Otherwise it gives nil.
type Keep func(lost request.Owner, resume func()) (keeper fmt.Stringer)

// Registry gives numbers to the owners that are in use, and watches them. It is used only in turns.
type Registry struct {
	Keep Keep // or nil

	system *actor.ActorSystem
	hooks  Hooks
	byName map[name]*owner
	byID   slots.Table[*owner]
	groups map[uint64]*group

	idle     line.Line[*owner] // unused, and still watched; oldest first
	sweeps   uint64
	sweeping bool
	closed   bool
}

// An owner stays watched for a while after its last use. Otherwise an actor that allocates and frees in a loop would get a
// Watch and an Unwatch each time, and they would pile up in its mailbox.
const lingerTime, mostIdle = time.Second, 1 << 16

// A name tells one owner from all others.
type name struct {
	address, id string
	process     actor.Process // of a local actor, because a successor may take its id before we hear of its end
	group       uint64
}

type owner struct {
	name   name
	pid    *actor.PID
	id     ledger.Owner
	uses   int // handles and waiters
	watch  *watch
	ended  bool
	keeper fmt.Stringer // of its handles, after it was lost; or nil

	inIdle    line.Entry[*owner]
	idleSince uint64 // the count of sweeps
}

// A group is owners that all end when their leader does. A connection leads the group of the owners on its client's node.
type group struct {
	leader  *owner
	members map[*owner]struct{}
	cause   error
	onEnd   func()
}

// NewRegistry makes an empty registry.
func NewRegistry(system *actor.ActorSystem, hooks Hooks) *Registry {
	return &Registry{system: system, hooks: hooks, byName: map[name]*owner{}, groups: map[uint64]*group{}}
}

func (r *Registry) at(id ledger.Owner) *owner { return *r.byID.At(uint32(id)) }

// Check refuses an owner that cannot be watched.
func (r *Registry) Check(who request.Owner) error {
	_, err := Find(r.system, who.PID)
	return err
}

// Use counts one more use of an owner that has passed Check, until Release.
func (r *Registry) Use(who request.Owner) ledger.Owner {
	n, process := r.nameOf(who)
	o := r.byName[n]
	if o == nil {
		o = r.add(n, who.PID, process)
	}
	o.uses++
	o.inIdle.Leave()
	return o.id
}

func (r *Registry) nameOf(who request.Owner) (name, actor.Process) {
	pid := who.PID
	process, err := Find(r.system, pid)
	if err != nil {
		process = r.system.DeadLetter // it has ended since Check
	}
	n := name{address: pid.Address, id: pid.Id, group: who.Group}
	if IsLocal(r.system, pid) {
		n.address, n.process = "", process
	}
	return n, process
}

// Named gives the numbers that an actor has as an owner: alone, and in groups.
func (r *Registry) Named(pid *actor.PID) (ids []ledger.Owner) {
	n, _ := r.nameOf(request.Owner{PID: pid})
	const alone = 0
	for _, group := range append(slices.Collect(maps.Keys(r.groups)), alone) {
		n.group = group
		if o := r.byName[n]; o != nil {
			ids = append(ids, o.id)
		}
	}
	return ids
}

func (r *Registry) add(n name, pid *actor.PID, process actor.Process) *owner {
	o := &owner{name: n, pid: pid}
	o.id = ledger.Owner(r.byID.Add(o))
	r.byName[n] = o
	if g := r.groups[n.group]; g != nil {
		g.members[o] = struct{}{}
	} else if n.group != 0 {
		process = r.system.DeadLetter // a Resize has outlasted the group, with which this owner has ended
	}
	onEnd := func(onlyLost bool) { r.hooks.Post(func() { r.end(o, onlyLost) }) }
	o.watch = &watch{system: r.system, target: actor.NewPID(pid.Address, pid.Id), process: process, onEnd: onEnd}
	r.hooks.Later(pid, o.watch.start)
	return o
}

// UseAgain is Use for an owner that is in use.
func (r *Registry) UseAgain(id ledger.Owner) { r.at(id).uses++ }

// Who gives what an owner that is in use was named by.
func (r *Registry) Who(id ledger.Owner) request.Owner {
	o := r.at(id)
	return request.Owner{PID: o.pid, Group: o.name.group}
}

// Name gives the id of an owner that is in use, after its address if it is on another node. The id 0 has the empty name.
func (r *Registry) Name(id ledger.Owner) string {
	if id == 0 {
		return ""
	}
	n := r.at(id).name
	if n.address == "" {
		return n.id
	}
	return n.address + "/" + n.id
}

// KeptBy names who keeps the handles of an owner that is in use and was lost, or is empty.
func (r *Registry) KeptBy(id ledger.Owner) string {
	if id == 0 {
		return ""
	}
	if keeper := r.at(id).keeper; keeper != nil {
		return keeper.String()
	}
	return ""
}

// Release undoes one Use.
func (r *Registry) Release(id ledger.Owner) {
	o := r.at(id)
	o.uses--
	if o.uses > 0 {
		return
	}
	if o.ended || r.closed {
		r.drop(o)
		return
	}
	o.idleSince = r.sweeps
	r.idle.Join(&o.inIdle, o)
	if r.idle.Len() > mostIdle {
		r.drop(r.idle.Oldest().Value)
	}
	r.sweepLater()
}

func (r *Registry) sweepLater() {
	if !r.sweeping && r.idle.Len() > 0 {
		r.sweeping = true
		r.hooks.After(lingerTime, r.sweep)
	}
}

// sweep drops the owners that have been idle since before the last sweep.
func (r *Registry) sweep() {
	for r.idle.Len() > 0 && r.idle.Oldest().Value.idleSince < r.sweeps {
		r.drop(r.idle.Oldest().Value)
	}
	r.sweeps++
	r.sweeping = false
	r.sweepLater()
}

func (r *Registry) drop(o *owner) {
	o.inIdle.Leave()
	r.forgetName(o)
	r.byID.Remove(uint32(o.id))
	r.hooks.Later(o.pid, o.watch.stop)
}

func (r *Registry) forgetName(o *owner) {
	if o.ended {
		return
	}
	o.ended = true
	delete(r.byName, o.name)
	if g := r.groups[o.name.group]; g != nil {
		delete(g.members, o)
	}
}

// end follows the news that an owner has terminated, or with onlyLost that the link to its node has.
func (r *Registry) end(o *owner, onlyLost bool) {
	if g := r.groups[o.name.group]; g != nil && g.leader == o {
		r.EndGroup(o.name.group)
	} else {
		r.endOne(o, nil, onlyLost)
	}
}

func (r *Registry) endOne(o *owner, cause error, onlyLost bool) {
	switch {
	case o.ended:
	case o.uses == 0:
		r.drop(o)
	default:
		r.forgetName(o)
		r.endUses(o, cause, onlyLost)
	}
}

func (r *Registry) endUses(o *owner, cause error, onlyLost bool) {
	if onlyLost && r.Keep != nil {
		o.keeper = r.Keep(r.Who(o.id), func() {
			r.endUses(o, cause, onlyLost) // somebody else may keep them too
			r.Release(o.id)
		})
	}
	if o.keeper != nil {
		o.uses++ // so that its number stays its own until then
	}
	r.hooks.Ended(o.id, o.name.id, cause, o.keeper != nil)
}

// OpenGroup starts the group that its leader names. When it ends, onEnd is called and its waiters fail with cause.
func (r *Registry) OpenGroup(leader request.Owner, cause error, onEnd func()) {
	g := &group{members: map[*owner]struct{}{}, cause: cause, onEnd: onEnd}
	r.groups[leader.Group] = g
	g.leader = r.at(r.Use(leader))
}

// EndGroup ends each owner of a group, if that is open.
func (r *Registry) EndGroup(id uint64) {
	g := r.groups[id]
	if g == nil {
		return
	}
	delete(r.groups, id)
	g.onEnd()
	r.Release(g.leader.id)
	for o := range g.members {
		r.endOne(o, g.cause, true)
	}
}

// Close ends every group, and every watch that is not in use.
func (r *Registry) Close() {
	for id := range r.groups {
		r.EndGroup(id)
	}
	r.closed = true
	for o := range r.idle.All() {
		r.drop(o)
	}
}
