package pool

import (
	"context"

	"github.com/allot/allot/internal/fault"
)

// Each item that goes back is a turn of the device, and the device's other callers queue behind those turns. So a pool gives back
// this many at most, and then waits for the device to catch up.
const mostGivenBackAtOnce = 2048

// giveBack returns idle items to the device until keep are left in all. If it stops short, a later turn calls Balance again.
func (f *freeList) giveBack(keep int) {
	for given := 0; !f.awaitsDevice && f.items.Len() > keep && len(f.idle) > 0; given++ {
		if given == mostGivenBackAtOnce {
			f.awaitDevice()
			return
		}
		f.discard(f.takeNewest())
	}
}

// awaitDevice asks the device a question, whose answer comes after the turns that were queued before it.
func (f *freeList) awaitDevice() {
	f.awaitsDevice = true
	fault.Go(f.place(), func() error {
		_, err := f.device.Ceiling(context.Background())
		return err
	}, func(error) { // a device that has failed is no reason to keep its buffers
		f.growth.post(func() { f.awaitsDevice = false })
	})
}

func (f *freeList) discard(number uint32) {
	it := f.items.At(number)
	if f.checks != nil {
		f.checks.Forget(it.region.Addr)
	}
	it.ref.Discard()
	f.items.Remove(number)
}
