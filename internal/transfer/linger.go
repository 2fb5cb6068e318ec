package transfer

import (
	"context"
	"time"
)

// Patience is how long a call still waits for another node after its context has ended.
const Patience = 500 * time.Millisecond

// Linger gives a context that ends Patience after ctx does, or after this call if that is later.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(ctx, func() { time.AfterFunc(Patience, cancel) })
	return patient, func() {
		unhook()
		cancel()
	}
}
