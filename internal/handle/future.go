package handle

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/request"
)

// Future is a request whose answer is collected later.
type Future struct {
	ctx     context.Context
	done    chan struct{}
	ref     Ref
	err     error
	granted *request.Request // as the actor has answered it

	withdraw  func()
	unhook    func() bool // from ctx
	cancelled atomic.Bool
	collected sync.Once // by Result or by Cancel, whichever comes first
}

// NewFuture makes a future that someone must Grant or Fail.
func NewFuture(ctx context.Context) *Future { return &Future{ctx: ctx, done: make(chan struct{})} }

// Failed makes a future whose answer is an error.
func Failed(err error) *Future {
	f := NewFuture(context.Background())
	f.Fail(err)
	return f
}

// Parked says how to withdraw the request, which must lead to Grant or Fail. Call it before the future is shared.
func (f *Future) Parked(withdraw func()) {
	f.withdraw, f.unhook = withdraw, context.AfterFunc(f.ctx, withdraw)
}

// Grant answers with a buffer, which whoever collects it makes Ready. It does not wait.
func (f *Future) Grant(answer Ref, r *request.Request) {
	f.ref, f.granted = answer, r
	close(f.done)
}

// Fail answers with an error. It does not wait.
func (f *Future) Fail(err error) {
	f.err = err
	close(f.done)
}

// zeroFuture answers for a Future that is nil or zero.
var zeroFuture = Failed(fmt.Errorf("%w: the zero Future", core.ErrInvalid))

func (f *Future) orFailed() *Future {
	if f == nil || f.done == nil {
		return zeroFuture
	}
	return f
}

// Done is closed once the request is answered.
func (f *Future) Done() <-chan struct{} { return f.orFailed().done }

// Result blocks for the answer.
func (f *Future) Result() (Ref, error) {
	f = f.orFailed()
	<-f.done
	f.collected.Do(f.collect)
	return f.ref, f.err
}

// Cancel withdraws the request, and frees a grant that Result has not handed out.
func (f *Future) Cancel() {
	f = f.orFailed()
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
	case f.err != nil:
		f.err = request.Because(f.err, cmp.Or(f.ctx.Err(), context.Canceled))
	case f.cancelled.Load():
		_ = f.ref.Free() // it fails only if an owner's end came first, or with an error that the allocator will repeat
		f.ref, f.err = Ref{}, fmt.Errorf("allot: %v: the grant was given back: %w", f.ref.Place(), context.Canceled)
	case f.granted.Dirty:
		ref := f.ref
		f.ref, f.err = Ref{}, context.Canceled // stands if a driver ends this goroutine
		f.ref, f.err = Ready(f.ctx, ref, f.granted)
	}
}
