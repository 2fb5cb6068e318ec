package admission

import "time"

// Supply is all that the outcome of an attempt depends on, but for the driver. So a request that failed is tried again
// when the supply differs from what it was then, and nobody has to remember to ask for that.
type Supply struct {
	Free       int64  // what the limit leaves once live blocks have their whole pages, or chunks
	InUse      int64  // those pages or chunks, or 0 if the source does not know them
	Reserved   int64  // what the source holds, cache included
	Busy       int64  // free memory that stream work still uses
	Returned   uint64 // counts the blocks that have come back
	Completed  uint64 // counts the source's background tasks that have ended
	Reclaiming bool   // the source would answer a try with AwaitsReclaim
}

// Obstacle says what a request that was not served waits for.
type Obstacle uint8

const (
	// None means that the request is decided: granted, or failed.
	None Obstacle = iota
	// AwaitsFree means that a block must come back.
	AwaitsFree
	// AwaitsReclaim means that a background task, which ends promptly, may bring memory. Even a try waits for that.
	AwaitsReclaim
	// AwaitsTime means that the driver refused under the limit. The shortage is somebody else's, so no event ends it.
	AwaitsTime
	// AwaitsDriver means that a slow call of the driver is getting memory for it. Even a try waits for that.
	AwaitsDriver
	// AwaitsWork means that memory which is free must stop being used by stream work. No cache need give way for that.
	AwaitsWork
	// AwaitsTiers means that entries of a cache make room once they have been copied to a lower tier.
	AwaitsTiers
)

// HoldsATry reports whether even a request that may not wait for room waits for this.
func (o Obstacle) HoldsATry() bool { return o == AwaitsReclaim || o == AwaitsDriver }

// isLackOfRoom reports whether a grant to another request could prolong the wait.
func (o Obstacle) isLackOfRoom() bool { return o == AwaitsFree || o == AwaitsWork || o == AwaitsTiers }

// isRetriedByTime reports whether it can end with no change of supply.
func (o Obstacle) isRetriedByTime() bool { return o == AwaitsTime || o == AwaitsDriver }

// Earliest gives the earlier of two deadlines, of which the zero time is none.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
