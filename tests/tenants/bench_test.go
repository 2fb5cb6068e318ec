package tenants

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// BenchmarkBystander measures one tenant's calls beside others that are full and wait, or that hold many buffers.
func BenchmarkBystander(b *testing.B) {
	for _, others := range []struct{ tenants, buffers int }{{10, 1}, {10_000, 1}, {10, 20_000}} {
		b.Run(fmt.Sprintf("tenants=%d/buffers=%d", others.tenants, others.tenants*others.buffers), func(b *testing.B) {
			dev := PlainDevice(b, devices.Host(), actors.WithLimit(GiB))
			for range others.tenants {
				tenant := Share(b, dev, "", 0, int64(64*others.buffers))
				held := make([]actors.Buffer, others.buffers)
				for i := range held {
					held[i] = Alloc(b, tenant, 64)
				}
				waiter := tenant.AllocFuture(Background, 64)
				defer Free(b, held...)
				defer waiter.Cancel()
			}
			measureBystander(b, Share(b, dev, "", 0, 0))
		})
	}
}

func measureBystander(b *testing.B, own *actors.Device) {
	b.Run("call=request", func(b *testing.B) {
		for b.Loop() {
			if buffer, err := own.Alloc(Background, 4*KiB); err != nil || buffer.Free() != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("call=Close", func(b *testing.B) {
		ended := Ended()
		for b.Loop() {
			claim := Claim(b, own, MiB)
			buffer := Alloc(b, claim, 4*KiB)
			require.Error(b, claim.Close(ended))
			Free(b, buffer)
		}
	})
	b.Run("call=Live", func(b *testing.B) {
		claim := Claim(b, own, MiB)
		defer Free(b, Alloc(b, claim, 4*KiB))
		for b.Loop() {
			if live, err := claim.Live(Background); len(live) != 1 {
				b.Fatal(err)
			}
		}
	})
}
