package handle

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// This file finds the issuer of a handle.
//
// The problem: a program may hold a million Buffers. If each had a pointer to its issuer, the collector would have to scan
// them all.
//
// The rule: a Ref has only a number, made of an index into one global table and a serial. Reading the table takes no lock.
// For example, a pool has index 3 with serial 1, and closes. The next pool may get index 3 with serial 2. A Buffer of the
// first pool then finds the wrong serial there, and its calls give core.ErrFreed.

// Issuer is whoever has a handle in its books: an actor, or the link to one on another node.
type Issuer interface {
	// Identity gives what a messages.Handle knows the issuer by.
	Identity() (name string, incarnation uint64)
	Free(ledger.Key) error
	// Discard is Free that does not wait, and so may be called in a turn. Later calls see its effect.
	Discard(ledger.Key)
	Retain(ledger.Key) (ledger.Key, error)
	Give(ledger.Key, *actor.PID) (ledger.Key, error)
	// Resize is also for an empty buffer. After an error the Ref is as it was.
	Resize(context.Context, Ref, Resizing) (Ref, error)
	// Open gives the part of a block that the Ref covers.
	Open(Ref, Access) (Pin, error)
}

// FarIssuer is the link to an issuer on another node.
type FarIssuer interface {
	// OpenWithin is Open that ends with ctx.
	OpenWithin(context.Context, Ref, Access) (Pin, error)
	// KeyThere gives the key by which the other node knows a handle.
	KeyThere(ledger.Key) ledger.Key
}

// farIssuer gives nil for a handle of a local actor, and for one with no key.
func (r Ref) farIssuer() FarIssuer {
	if r.key == 0 {
		return nil
	}
	s := r.from.slot()
	if s.id != r.from || s.Table != nil {
		return nil
	}
	far, _ := s.issuer.(FarIssuer)
	return far
}

// Resizing is the terms of a Resize.
type Resizing struct {
	Size   int
	Wait   bool          // for room
	Zeroed bool          // clear the new bytes, even if the buffer was not asked for as Zeroed
	Via    request.Owner // the connection that asks, if any
}

// IssuerID has an index in the table of issuers in its low 32 bits, and the serial above them. The zero IssuerID names no
// issuer.
type IssuerID uint64

const nextSerial = 1 << 32

// A slot is reused only by issuers of the same memory, so Buffer.Place stays right after its issuer closes.
type slot struct {
	id     IssuerID // 0 while the slot is vacant
	issuer Issuer
	memory
	Direct
}

// Direct is what the handles of a local issuer need in order to do without a turn. With the zero Direct, every call takes
// one.
type Direct struct {
	Table *lease.Table
	Host  devices.HostMemory // or nil
}

type memory struct {
	place core.Place
	host  bool // the CPU can address it
}

var issuers = struct {
	slots atomic.Pointer[[]atomic.Pointer[slot]]

	mu     sync.Mutex // for Register and Unregister only
	count  int
	vacant map[memory][]IssuerID
}{vacant: map[memory][]IssuerID{}}

func (id IssuerID) cell() *atomic.Pointer[slot] { return &(*issuers.slots.Load())[uint32(id)] }

func (id IssuerID) slot() *slot { return id.cell().Load() }

func (id IssuerID) issuer() Issuer {
	s := id.slot()
	if s.id != id {
		return (*closedIssuer)(&s.place)
	}
	return s.issuer
}

// Register enters an issuer in the table, until Unregister. host says whether the CPU can address its memory.
func Register(issuer Issuer, place core.Place, host bool, direct Direct) IssuerID {
	issuers.mu.Lock()
	defer issuers.mu.Unlock()
	id := takeSlot(memory{place, host}) + nextSerial
	id.cell().Store(&slot{id, issuer, memory{place, host}, direct})
	return id
}

func takeSlot(m memory) IssuerID {
	if vacant := issuers.vacant[m]; len(vacant) > 0 {
		issuers.vacant[m] = vacant[:len(vacant)-1]
		return vacant[len(vacant)-1]
	}
	id := IssuerID(issuers.count)
	issuers.count++
	if id == 0 || int(id) == len(*issuers.slots.Load()) {
		grown := make([]atomic.Pointer[slot], 2*issuers.count)
		for i := range id {
			grown[i].Store(i.slot())
		}
		issuers.slots.Store(&grown)
	}
	return id
}

// Unregister makes all the issuer's handles stale. Call it once.
func (id IssuerID) Unregister() {
	issuers.mu.Lock()
	defer issuers.mu.Unlock()
	m := id.slot().memory
	id.cell().Store(&slot{memory: m})
	if id/nextSerial < math.MaxUint32 {
		issuers.vacant[m] = append(issuers.vacant[m], id)
	}
}

// closedIssuer stands in for an issuer that has stopped. An issuer stops only when it has no live handle, so every handle
// is stale.
type closedIssuer core.Place

func (c *closedIssuer) stale() error {
	return fmt.Errorf("%w: %v: the handle's issuer has closed", core.ErrFreed, core.Place(*c))
}

func (*closedIssuer) Identity() (string, uint64)                        { return "", 0 }
func (c *closedIssuer) Free(ledger.Key) error                           { return c.stale() }
func (*closedIssuer) Discard(ledger.Key)                                {}
func (c *closedIssuer) Retain(ledger.Key) (ledger.Key, error)           { return 0, c.stale() }
func (c *closedIssuer) Give(ledger.Key, *actor.PID) (ledger.Key, error) { return 0, c.stale() }
func (c *closedIssuer) Open(Ref, Access) (Pin, error)                   { return Pin{}, c.stale() }

func (c *closedIssuer) Resize(context.Context, Ref, Resizing) (Ref, error) { return Ref{}, c.stale() }
