// Package backend is a device as its users and pools see it, whether it is an actor in this process or on another node.
package backend

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/sharedfile"
	"github.com/allot/allot/messages"
)

// DeviceConfig is what is fixed when a device is spawned. Its pools have the same.
type DeviceConfig struct {
	System *actor.ActorSystem
	Place  core.Place
	Limit  int64
	Unit   int                // every size is rounded up to this, and every address is a multiple of it
	Page   int64              // the unit in which memory is reserved, or 0 if that is not known
	Memory devices.HostMemory // nil unless it is Host
	File   sharedfile.Memory  // nil unless the memory is in a file
	Host   bool               // the CPU can address the memory
	Stacks bool
	Checks func(error) // reports a misuse; nil while checks are off
	// LeakError makes the error that users know, whose type lives above this package.
	LeakError func(out []Holding, isCut bool, cause error) error
}

// Terms is what a device, share or claim was made with. It never changes.
type Terms struct {
	IsClaim  bool
	IsCache  bool // it is a share that has only the entries of a cache
	Limit    int64
	Defaults request.Options // of a claim's buffers
}

// ShareConfig is actors.ShareConfig.
type ShareConfig struct {
	Name     string
	Min, Max int64
}

// Backend is a device, a share or a claim: in an actor of this process, or through a link.
type Backend interface {
	Config() *DeviceConfig
	PID() *actor.PID
	Terms() *Terms
	// BudgetName is the name of a share or claim, and empty for the device itself.
	BudgetName() string
	Share(ShareConfig) (Backend, error)
	Claim(most int64, defaults request.Options) (Backend, error)
	SetLimit(ctx context.Context, bytes int64) error
	OnPressure(reclaim func(need int64)) (stop func())
	RequestFuture(context.Context, request.Request) *handle.Future
	Resolve(*messages.Handle) (handle.Ref, error)
	Stats(context.Context) (core.Stats, error)
	// Held lists the handles that are out, and the blocks that are freed and still pinned.
	Held(ctx context.Context, most int) ([]Holding, error)
	Waiting(context.Context) ([]Waiter, error)
	Report(ctx context.Context, detailed bool) (Report, error)
	FreeOwnedBy(*actor.PID) error
	ResetPeak(context.Context) error
	Flush(context.Context) error
	Close(context.Context) error
	// Ceiling gives the most that could be lent here at once, under the present limits.
	Ceiling(context.Context) (int64, error)
	// NeedsBack reports whether a pool whose next waiter came at that time should give a buffer back: for an older request, for one of
	// another share, or for a limit that is being lowered. It does not wait, and may be a little out of date.
	NeedsBack(pool uint64, since time.Time) bool
	// AddChild makes a pool or queue close and fail with the device.
	AddChild(Child) error
	// RemoveChild does not wait.
	RemoveChild(Child)
}
