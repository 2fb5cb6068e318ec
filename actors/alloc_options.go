package actors

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// AllocOption configures one request for a buffer. It costs no heap allocation.
type AllocOption request.Option

func choose(kind request.Kind, chosen request.Options) AllocOption {
	return AllocOption(request.Choose(kind, chosen))
}

// Zeroed clears the buffer. Otherwise its contents are undefined. On the device itself they may be any earlier holder's; in a
// share or claim they are zeros, or what was written in that same one.
func Zeroed() AllocOption { return choose(request.Zeroed, request.Options{Zeroed: true}) }

// Uninitialized skips the clearing that keeps a buffer in a share or claim from showing bytes that were written outside it. It
// is for a caller that overwrites all of the buffer. Zeroed wins over it, and a connection's buffers are cleared all the same.
func Uninitialized() AllocOption {
	return choose(request.Uninitialized, request.Options{Uninitialized: true})
}

// AlignedTo puts the buffer at a multiple of n, a power of two up to 1 GiB; any other n is core.ErrInvalid. The default
// allocators waste no padding on it.
func AlignedTo(n int) AllocOption { return choose(request.AlignedTo, request.Options{Alignment: n}) }

// Tagged names the buffer in reports and errors.
func Tagged(tag string) AllocOption { return choose(request.Tagged, request.Options{Tag: tag}) }

// OwnedBy frees the handle, or cancels the wait for it, when owner terminates or the link to its node is lost. A restart
// is not an end. A nil owner is none. One that the device cannot watch is core.ErrInvalid: a future, or an actor that
// is not found on the device's actor system or through its node.
//
// Actor systems that are not nodes give their actors no address, and the same ids: $1, $2 and so on. So a PID with no address
// that has carried no message is taken only if it is the very pointer that Spawn or Self gave on the device's system. A copy
// of that PID is core.ErrInvalid, because it might mean another system's actor.
func OwnedBy(owner *actor.PID) AllocOption {
	return choose(request.OwnedBy, request.Options{Owner: owner})
}

// Priority puts a request ahead of the waiters that have a lower one, which it can starve. The default is 0. It takes nothing
// from a holder, and means nothing to a request that does not wait.
func Priority(n int) AllocOption { return choose(request.Priority, request.Options{Priority: n}) }

// IfSpare has a request take none of what a waiter needs, or a TryAlloc that was just refused, and raise no pressure. It is
// for memory that an OnPressure gives back, which would otherwise be taken again at once.
func IfSpare() AllocOption { return choose(request.IfSpare, request.Options{Spare: true}) }

// Growable sets addresses aside, so that Resize up to most never moves the buffer, and needs only the difference. A device without
// pages takes most at once, and so does any for a most below its page size. A size above most is core.ErrInvalid. Such a buffer
// must be freed even while its size is 0.
func Growable(most int) AllocOption { return choose(request.Growable, request.Options{Most: most}) }

// CountOnly counts the size in every budget, and lends no memory. It is for what other code is about to allocate on the Go heap, such
// as a decoder: take the count first, and free it once that memory is garbage. A count waits, resizes, has an owner and is freed as
// any buffer, and must be freed even while its size is 0. All that would touch its bytes is core.ErrInvalid, and so are Zeroed,
// AlignedTo, OnStream, Lazy and a pool.
func CountOnly() AllocOption { return choose(request.Counts, request.Options{Count: ledger.HeapCount}) }

// CountNative is CountOnly for what a C library is about to allocate by itself, which the collector never sees. On a card the two
// are alike.
func CountNative() AllocOption {
	return choose(request.Counts, request.Options{Count: ledger.NativeCount})
}
