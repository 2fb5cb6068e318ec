package actors

import (
	"errors"
	"fmt"

	"github.com/allot/allot/actors/internal/device"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
)

// Adopt makes somebody else's memory a Buffer of this device, which must be a Host or a Heap. The caller must Free it. It counts in
// no limit and no Stats, shows in Live, and is never poisoned or guarded. In a claim it has the claim's tag and owner.
//
// release, which may be nil, runs once, on another goroutine, after the last handle has gone and the last copy has ended. The
// device's Close waits for it, and that of a share or claim does not.
// After an error it does not run. Adopt does not block, and gives core.ErrInvalid or core.ErrClosed.
func (d *Device) Adopt(p []byte, release func()) (Buffer, error) {
	local, err := d.local("adopt memory of this process")
	if err != nil {
		return Buffer{}, err
	}
	ref, err := local.Adopt(p, release)
	return Buffer(ref), err
}

// AdoptAddr is Adopt for memory of the device's own kind, such as from C's malloc on Host, or from cuMemAlloc on a card. The range
// is taken on trust. For memory of the Go heap, use Adopt.
func (d *Device) AdoptAddr(addr uintptr, size int, release func()) (Buffer, error) {
	local, err := d.local("adopt memory of this process")
	if err != nil {
		return Buffer{}, err
	}
	ref, err := local.AdoptAddr(addr, size, release)
	return Buffer(ref), err
}

// local gives the device's actor, for what cannot be done through a connection.
func (d *Device) local(purpose string) (*device.Device, error) {
	return ask(d, func(b backend.Backend) (*device.Device, error) {
		local, isLocal := b.(*device.Device)
		if !isLocal {
			return nil, fmt.Errorf("%w: %v cannot %s: %w", core.ErrInvalid, b.Config().Place, purpose, errors.ErrUnsupported)
		}
		return local, nil
	})
}
