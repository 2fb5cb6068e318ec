package lender

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// Issuer is whoever has a handle in its books: a Lender, or the link to one on another node.
type Issuer interface {
	Heritage() *Heritage
	Identity() (name string, incarnation uint64)
	Free(ledger.Key) error
	// Discard is Free that does not wait, and so may be called in a turn. Later calls see its effect.
	Discard(ledger.Key)
	Retain(ledger.Key) (ledger.Key, error)
	Give(ledger.Key, *actor.PID) (ledger.Key, error)
	Open(Ref, Access) (Pin, error)
}

// IssuerID is a seat in the table of issuers, and a serial number that tells its occupants apart. A Ref has this and no
// pointer, so that the collector does not scan a program's million buffers. The zero IssuerID names none.
type IssuerID uint64

// A seat serves one place for ever, which is how a buffer knows its place after its issuer has gone.
type seat struct {
	id       IssuerID
	occupant Issuer
	departed *departed
}

var issuers struct {
	seats atomic.Pointer[[]atomic.Pointer[seat]]

	mu     sync.Mutex // for taking and leaving seats only
	count  int
	vacant map[core.Place][]IssuerID
}

func (id IssuerID) seat() *atomic.Pointer[seat] { return &(*issuers.seats.Load())[uint32(id)] }

func (id IssuerID) issuer() Issuer {
	s := id.seat().Load()
	if s.id != id {
		return s.departed
	}
	return s.occupant
}

// Seat enters an issuer in the table, until Leave.
func Seat(issuer Issuer) IssuerID {
	const nextSerial = 1 << 32
	heritage := issuer.Heritage()
	place := heritage.Info.Place
	issuers.mu.Lock()
	defer issuers.mu.Unlock()

	id := IssuerID(issuers.count)
	if vacant := issuers.vacant[place]; len(vacant) > 0 {
		id, issuers.vacant[place] = vacant[len(vacant)-1], vacant[:len(vacant)-1]
	} else if issuers.count++; id == 0 || int(id) == len(*issuers.seats.Load()) {
		seats := make([]atomic.Pointer[seat], 2*issuers.count)
		for i := range id {
			seats[i].Store(i.seat().Load())
		}
		issuers.seats.Store(&seats)
	}
	id += nextSerial
	id.seat().Store(&seat{id, issuer, &departed{Heritage{Info: heritage.Info, Host: heritage.Host}}})
	return id
}

// Leave makes all the issuer's handles stale. Call it once.
func (id IssuerID) Leave() {
	issuers.mu.Lock()
	defer issuers.mu.Unlock()
	gone := id.seat().Load().departed
	id.seat().Store(&seat{departed: gone})
	if issuers.vacant == nil {
		issuers.vacant = map[core.Place][]IssuerID{}
	}
	if place := gone.heritage.Info.Place; id>>32 < math.MaxUint32 {
		issuers.vacant[place] = append(issuers.vacant[place], id)
	}
}

// departed answers for an issuer that has stopped, which it did only when no handle was left.
type departed struct{ heritage Heritage }

func (d *departed) stale() error {
	return fmt.Errorf("%w: %v: the handle's issuer has closed", core.ErrFreed, d.heritage.Info.Place)
}

func (d *departed) Heritage() *Heritage                             { return &d.heritage }
func (*departed) Identity() (string, uint64)                        { return "", 0 }
func (d *departed) Free(ledger.Key) error                           { return d.stale() }
func (*departed) Discard(ledger.Key)                                {}
func (d *departed) Retain(ledger.Key) (ledger.Key, error)           { return 0, d.stale() }
func (d *departed) Give(ledger.Key, *actor.PID) (ledger.Key, error) { return 0, d.stale() }
func (d *departed) Open(Ref, Access) (Pin, error)                   { return Pin{}, d.stale() }
