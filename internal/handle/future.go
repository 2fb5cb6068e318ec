package handle

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/internal/request"
)

// Future is a request whose answer is collected later.
type Future struct {
	ctx      context.Context
	done     chan struct{}
	ref      Ref
	err      error
	mustZero bool
	stream   request.Stream // on which to

	withdraw  func()
	unhook    func() bool // from ctx
	cancelled atomic.Bool
	collected sync.Once // by Result or by Cancel, whichever comes first
}

// NewFuture makes a future that someone must Resolve. With mustZero, whoever collects the grant clears it.
func NewFuture(ctx context.Context, mustZero bool, stream request.Stream) *Future {
	return &Future{ctx: ctx, done: make(chan struct{}), mustZero: mustZero, stream: stream}
}

// Parked says how to withdraw the request, which must lead to Resolve. Call it before the future is shared.
func (f *Future) Parked(withdraw func()) {
	f.withdraw, f.unhook = withdraw, context.AfterFunc(f.ctx, withdraw)
}

// Resolve gives the one answer. It does not wait.
func (f *Future) Resolve(ref Ref, err error) {
	f.err = err
	if err == nil {
		f.ref = ref
	}
	close(f.done)
}

// Done is closed once the request is answered.
func (f *Future) Done() <-chan struct{} { return f.done }

// Result blocks for the answer.
func (f *Future) Result() (Ref, error) {
	<-f.done
	f.collected.Do(f.collect)
	return f.ref, f.err
}

// Cancel withdraws the request, and frees a grant that Result has not handed out.
func (f *Future) Cancel() {
	f.cancelled.Store(true)
	select {
	case <-f.done:
	default:
		f.withdraw()
		<-f.done
	}
	f.collected.Do(f.collect)
}

func (f *Future) collect() {
	if f.unhook != nil {
		f.unhook()
	}
	switch {
	case f.err != nil && f.ctx.Err() != nil:
		f.err = request.Because(f.err, f.ctx.Err())
	case f.err != nil:
		f.err = request.Because(f.err, context.Canceled)
	case f.cancelled.Load():
		_ = f.ref.Free() // it fails only if an owner's end came first, or with an error that the allocator will repeat
		f.ref, f.err = Ref{}, fmt.Errorf("allot: %v: the grant was given back: %w", f.ref.Place(), context.Canceled)
	case f.mustZero:
		ref := f.ref
		f.ref, f.err = Ref{}, context.Canceled // stands if a driver ends this goroutine
		f.ref, f.err = Zeroed(ref, f.stream)
	}
}
