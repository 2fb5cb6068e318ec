package actors

import (
	"context"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// ShareConfig describes a share.
type ShareConfig struct {
	_ struct{}
	// Name is the id of the share's PID; through a connection to a share, the parent's name and a slash come first.
	// Only a share with a name has rows of its own on the page and in the metrics.
	Name string
	// Min is set aside: nobody else can take it. Max is the share's limit; 0 means its parent's.
	Min, Max int64
}

// Share makes a budget within this one, for a tenant, which the caller must Close, itself or through d. Between Min and Max
// shares borrow, and of those that wait, the one that holds least above its Min goes first. Shares nest, 15 deep.
//
// On a share or a claim, Stats, ResetPeak, Live, Waiting, Buffer and Close cover it and what is inside it. Its Reserved equals
// its Allocated, and DriverCalls is 0. Flush and System are the device's.
//
// Share waits for no buffer to be freed. It waits about a second at most, for other devices of the process to give back their
// cached pages. A Min above what the other shares' Min leave is core.ErrTooLarge. One that is not free now, or that a
// claim which has begun may need, is core.ErrOutOfMemory; caches are asked for it, so a later call may succeed. A bad
// ShareConfig, a name in use, and a share inside a claim are core.ErrInvalid.
func (d *Device) Share(cfg ShareConfig) (*Device, error) {
	return deviceOf(ask(d, func(b backend.Backend) (backend.Backend, error) {
		return b.Share(backend.ShareConfig{Name: cfg.Name, Min: cfg.Min, Max: cfg.Max})
	}))
}

func deviceOf(b backend.Backend, err error) (*Device, error) {
	if err != nil {
		return nil, err
	}
	return (*Device)(shell.NewFront(b)), nil
}

// Claim makes a budget for a job that allocates as it goes, and will never hold more than most at once. The caller must Close
// it. Memory is lent only while every claim can still finish, so jobs in claims may wait while they hold buffers, and cannot
// deadlock. A claim sets nothing aside, and is cheap enough for one on each request of a server.
//
// The options are the defaults of its buffers, and of its pools'. With OwnedBy, the claim closes when that actor ends. A request
// that would hold more than most is core.ErrTooLarge at once. A job must not wait for memory outside its claim while it
// holds some inside, since that can deadlock. Put a result that can be made again in a cache; see package cache. Keep any other in its
// claim, lowered by SetLimit to its size, until it has been used.
//
// Claim does not block. A most that could never fit is core.ErrTooLarge. A negative one, a bad option, and a claim inside a
// claim are core.ErrInvalid.
func (d *Device) Claim(most int64, opts ...AllocOption) (*Device, error) {
	var defaults request.Options
	request.Apply(&defaults, opts)
	return deviceOf(ask(d, func(b backend.Backend) (backend.Backend, error) { return b.Claim(most, defaults) }))
}

// SetLimit lowers the limit of a device or share, or raises it up to the one that it was made with; more is core.ErrTooLarge.
// It frees nothing. Below what is live it raises pressure, lends nothing more but to claims that have begun, and blocks until
// the limit holds. If ctx ends first, the error is as from Alloc and the old limit stands. A limit below the shares' Min or an
// open claim's most is core.ErrInvalid, and so is a call whose place a later one takes. Through a connection to a
// share, more than the limit that its operator last set is core.ErrTooLarge.
//
// On a claim it lowers most, at once. To raise that, or to go below what the claim holds, is core.ErrInvalid.
func (d *Device) SetLimit(ctx context.Context, bytes int64) error {
	return d.tell(func(b backend.Backend) error { return b.SetLimit(ctx, bytes) })
}

// OnPressure has reclaim called when a request on this budget waits or a TryAlloc is refused, with the bytes that are missing,
// and again while that lasts. A share's reclaim also hears of its parent's shortage, while the share is above its Min. A claim's
// is asked to spill before a request past its most fails. Take what it gives back with IfSpare. For values by key, use package cache.
//
// reclaim runs on a goroutine of its own, one call at a time. It may call any method, and a panic costs only that call. Calls
// end with stop or Close, neither of which waits for one that is running.
func (d *Device) OnPressure(reclaim func(need int64)) (stop func()) {
	b, err := d.front().Backend()
	if err != nil || reclaim == nil {
		return func() {}
	}
	return b.OnPressure(reclaim)
}
