package lender

import (
	"fmt"
	"math/bits"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// The largest page of any hardware.
const maxAlignment = 1 << 30

// Request asks for a buffer.
type Request struct {
	Size      int
	Alignment int // 1 for none in particular
	Note      ledger.Note
	Owner     *actor.PID
	via       *connection // set only with an Owner
	Zeroed    bool
	Wait      bool
	Lazy      bool
	ForPool   bool
}

// set copies field by field. A wide copy of what was just stored in pieces would stall the processor.
func (r *Request) set(from *Request) {
	r.Size, r.Alignment, r.Owner, r.via = from.Size, from.Alignment, from.Owner, nil
	r.Note.Tag, r.Note.Stack = from.Note.Tag, from.Note.Stack
	r.Zeroed, r.Wait, r.Lazy, r.ForPool = from.Zeroed, from.Wait, from.Lazy, from.ForPool
}

// Option is one choice about a request. It is a plain value, so that it costs no allocation.
type Option option

type option = struct {
	kind      optionKind
	alignment int
	tag       string
	owner     *actor.PID
}

type optionKind uint8

const (
	zeroed optionKind = iota + 1
	aligned
	tagged
	owned
)

// Zeroed is actors.Zeroed.
func Zeroed() Option { return Option{kind: zeroed} }

// AlignedTo is actors.AlignedTo.
func AlignedTo(n int) Option { return Option{kind: aligned, alignment: n} }

// Tagged is actors.Tagged.
func Tagged(tag string) Option { return Option{kind: tagged, tag: tag} }

// OwnedBy is actors.OwnedBy.
func OwnedBy(owner *actor.PID) Option { return Option{kind: owned, owner: owner} }

// Apply sets options.
func Apply[O ~option](r *Request, opts []O) {
	for i := range opts {
		switch o := option(opts[i]); o.kind {
		case zeroed:
			r.Zeroed = true
		case aligned:
			r.Alignment = o.alignment
		case tagged:
			r.Note.Tag = o.tag
		case owned:
			r.Owner = o.owner
		}
	}
}

// CheckAlignment refuses an alignment that no device gives.
func CheckAlignment(place core.Place, alignment int) error {
	if validAlignment(alignment) {
		return nil
	}
	return fmt.Errorf("%w: %v: alignment %d is not a power of two up to %d", core.ErrInvalid, place, alignment, maxAlignment)
}

func validAlignment(n int) bool { return uint(n-1) < maxAlignment && n&(n-1) == 0 }

func (d *Desk) admit(r *Request) error {
	switch {
	case d.refusal != nil:
		return d.refusal
	case r.Size < 0:
		return fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, d.lender.Place(), r.Size)
	case !validAlignment(r.Alignment):
		return CheckAlignment(d.lender.Place(), r.Alignment)
	case r.Owner != nil:
		if err := d.checkOwner(r.Owner); err != nil {
			return err
		}
	}
	return d.stock.Admit(r)
}

// request serves both doors. It sets the call's Key (0 for an empty buffer), or its Err, or its Waiter.
func (d *Desk) request(c *Call) {
	r := &c.Request
	c.Key = 0
	if c.Err = d.admit(r); c.Err != nil || r.Size == 0 {
		return
	}
	if r.Lazy {
		c.Key = d.lend(r, core.Block{})
		return
	}
	// Where sizes differ, there may be room that an older, larger request is waiting to fill.
	if r.Wait && d.waiters.Len() > 0 && d.lender.config.Grace > 0 {
		d.wait(c, AfterFree, nil)
		return
	}
	memory, outlook, err := d.stock.Take(r.Size, r.Alignment)
	if err != nil {
		d.wait(c, outlook, err)
		return
	}
	c.Key = d.lend(r, memory)
}

func (d *Desk) lend(r *Request, memory core.Block) ledger.Key {
	id, block := d.ledger.Add()
	block.Memory, block.Size = memory, r.Size
	block.AlignBits = uint8(bits.TrailingZeros(uint(r.Alignment)))
	block.Lazy, block.Dirty, block.ForPool = r.Lazy, r.Zeroed, r.ForPool
	if d.checks != nil && !r.Lazy {
		d.checks.Lend(d.stock.Locate(block), r.Note)
	}
	var owner ledger.Owner
	if r.Owner != nil {
		owner = d.takeOn(r).id
	}
	return d.ledger.Issue(id, r.Note, owner)
}
