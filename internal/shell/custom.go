package shell

import (
	"context"

	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/transfer"
)

// Custom is a typed call that only one kind of actor has, such as a queue's Commit. Scope.Do would serve too, but its
// closure costs heap allocations, and a Custom costs none.
type Custom struct {
	handler *CustomHandler

	Key   ledger.Key // the handle that the call is about, and the one that it answers with
	Size  int
	Stack callstack.Stack // the caller's, while checks are on

	// The handler may set these.
	Region transfer.Region
	WaitIn *line.Line[*lending.Waiter] // has the call wait there for its Key
}

// CustomHandler is the turn of a Custom call.
type CustomHandler struct {
	Run func(*Custom) error
	// BesideLeases, which may be nil, is tried first while leases are out. The books are then right only about handles that
	// are not on lease. If it reports that it is not done, the actor recalls all leases and calls Run.
	BesideLeases func(*Custom) (done bool, err error)
}

// Call runs a handler in a turn, with key and size in its Custom, and gives the Key that the handler left there. If the
// handler sets WaitIn, Call blocks until it is answered or ctx ends. Unless region is nil, it gets the handler's Region.
func (a *Actor) Call(ctx context.Context, handler *CustomHandler, key ledger.Key, size int, region *transfer.Region) (ledger.Key, error) {
	stack := a.stackForChecks()
	record := a.box.Begin()
	c := &record.Body
	c.op, c.blocked = opCustom, nil
	c.custom.handler, c.custom.Key, c.custom.Size, c.custom.Stack, c.custom.WaitIn = handler, key, size, stack, nil
	a.box.Run(record)
	key, blocked, err := c.custom.Key, c.blocked, c.err
	if region != nil {
		region.Medium, region.Addr, region.Size = c.custom.Region.Medium, c.custom.Region.Addr, c.custom.Region.Size
	}
	a.box.End(record)
	if blocked != nil {
		key, _, err = a.wait(ctx, blocked)
	}
	return key, err
}

func (a *Actor) stackForChecks() (stack callstack.Stack) {
	if a.config.Checks != nil {
		stack = callstack.Caller()
	}
	return stack
}
