package shell_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/internal/shell"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// fullTenant opens a share that holds its Max, and has a waiter.
func fullTenant(b *testing.B, dev *actors.Device) *actors.Device {
	share := Share(b, dev, "", 0, 4*KiB)
	held := Alloc(b, share, 4*KiB)
	waiter := share.AllocFuture(Background, KiB)
	b.Cleanup(func() {
		waiter.Cancel()
		Free(b, held)
	})
	return share
}

func BenchmarkTenantsReportsBesideOthers(b *testing.B) {
	for _, others := range []struct{ buffers, tenants int }{{10, 10}, {200_000, 10}, {10, 10_000}} {
		dev := holdMany(b, others.buffers, func(i int) actors.AllocOption { return actors.Tagged(strconv.Itoa(i)) })
		for range others.tenants {
			fullTenant(b, dev)
		}
		share := fullTenant(b, dev)
		inside := Must((*shell.Front)(share).Backend()).In(b)
		for _, call := range []struct {
			name string
			do   func()
		}{
			{"Live", func() { _, _ = share.Live(Background) }},
			{"Waiting", func() { _, _ = share.Waiting(Background) }},
			{"Report", func() { _, _ = inside.Report(Background, true) }},
			{"Close", func() {
				claim := Claim(b, dev, MiB)
				leaked := Alloc(b, claim, KiB)
				_ = claim.Close(Ended())
				Free(b, leaked)
			}},
		} {
			b.Run(fmt.Sprintf("%s/buffers=%d/tenants=%d", call.name, others.buffers, others.tenants), func(b *testing.B) {
				for b.Loop() {
					call.do()
				}
			})
		}
	}
}
