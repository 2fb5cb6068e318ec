package wire_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

var forEver = durationpb.New(-1)

func connectTo(t *testing.T, to *actors.Device) *actors.Device {
	near := Must(actors.Connect(Background, to.System(), to.PID())).In(t)
	t.Cleanup(func() { require.NoError(t, near.Close(Background)) })
	return near
}

func twoShares(t *testing.T) (dev, alice, bob *actors.Device) {
	dev = leaktest.Device(t, devices.Host(), actors.WithLimit(32*MiB))
	return dev, Share(t, dev, "alice", 0, 16*MiB), Share(t, dev, "bob", 0, 0)
}

func TestATenantStaysUnderItsOperatorsLimit(t *testing.T) {
	_, alice, _ := twoShares(t)
	tenant := connectTo(t, alice)
	held := Alloc(t, tenant, 8*MiB)
	lowered := Async(func() error { return alice.SetLimit(Background, 4*MiB) })
	Eventually(t, "the operator's call waits", func() bool {
		b, err := alice.TryAlloc(1)
		return err != nil || b.Free() != nil
	})
	require.ErrorContains(t, tenant.SetLimit(Background, 16*MiB), "its operator is lowering")
	Free(t, held)
	require.NoError(t, Receive(t, lowered))

	require.ErrorIs(t, tenant.SetLimit(Background, 5*MiB), core.ErrTooLarge)
	require.NoError(t, tenant.SetLimit(Background, MiB))
	require.NoError(t, tenant.SetLimit(Background, 4*MiB))
	require.NoError(t, alice.SetLimit(Background, 16*MiB))
	require.NoError(t, tenant.SetLimit(Background, 8*MiB))
}

func TestATenantHearsNothingOfItsNeighbour(t *testing.T) {
	dev, alice, bob := twoShares(t)
	tenant := connectTo(t, alice)
	own, others := Alloc(t, tenant, MiB, actors.Tagged("own")), Alloc(t, bob, 24*MiB, actors.Tagged("bobs-plan"))
	defer Free(t, own, others)
	claim := Claim(t, tenant, 15*MiB)
	for _, in := range []*actors.Device{tenant, claim} {
		err := ErrorOf(in.TryAlloc(12 * MiB))
		require.ErrorContains(t, err, `largest tags: "own"`)
		require.NotContains(t, err.Error(), "bob")
	}
	require.ErrorContains(t, ErrorOf(dev.TryAlloc(12*MiB)), "bobs-plan")
}

func TestATenantsShareNamesAreItsOwn(t *testing.T) {
	dev, alice, bob := twoShares(t)
	require.Equal(t, "alice/cache", Share(t, connectTo(t, alice), "cache", 0, 0).PID().Id)
	require.Equal(t, "bob/cache", Share(t, connectTo(t, bob), "cache", 0, 0).PID().Id)
	require.Equal(t, "cache", Share(t, connectTo(t, dev), "cache", 0, 0).PID().Id)
}

func TestACopysSourceIsWithinItsConnection(t *testing.T) {
	dev, alice, bob := twoShares(t)
	dst, src := Alloc(t, connectTo(t, alice), KiB), Alloc(t, connectTo(t, bob), KiB)
	Write(t, src, Pattern(1, KiB))
	p := NewProbe(dev.System())
	attached := Ask[*messages.Attached](t, p, alice.PID(), &messages.Attach{})
	Refused(t, p, alice.PID(), &messages.Copy{Dst: dst.Handle(), Src: src.Handle(), SrcConnection: attached.Connection}, core.ErrFreed)
	require.Equal(t, make([]byte, KiB), Contents(t, dst))

	require.NoError(t, actors.Copy(Background, dst, src), "this client has a connection to each")
	require.Equal(t, Pattern(1, KiB), Contents(t, dst))
}

func TestWhatAConnectionLeftWaitingEndsWithIt(t *testing.T) {
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(8*MiB))
	large, small := Alloc(t, dev, 6*MiB), Alloc(t, dev, MiB, actors.Growable(8*MiB))
	defer Free(t, large, small)
	p := NewProbe(dev.System())
	elsewhere := NewProbe(QuietSystem())
	elsewhere.Send(elsewhere.Pid, &messages.Done{}) // a PID with no address is an owner only once it has carried a message
	for _, waits := range []func(connection uint64) Answer{
		func(c uint64) Answer { return &messages.SetLimit{Id: 1, Bytes: MiB, Wait: forEver, Connection: c} },
		func(c uint64) Answer {
			return &messages.Resize{Id: 1, Handle: small.Handle(), Size: 4 * MiB, Wait: forEver, Connection: c}
		},
		func(c uint64) Answer {
			return &messages.Alloc{Id: 1, Size: 4 * MiB, Owner: elsewhere.Pid, Wait: forEver, Connection: c}
		},
	} {
		connection := Ask[*messages.Attached](t, p, dev.PID(), &messages.Attach{}).Connection
		p.Send(dev.PID(), waits(connection))
		Ask[*messages.Stats](t, p, dev.PID(), &messages.GetStats{})
		dev.System().Root.Send(dev.PID(), &messages.Detach{Connection: connection})
		require.Error(t, Expect[*messages.Failed](t, p, 1))
		require.Zero(t, Stats(t, dev).Waiters)
		Free(t, Must(dev.TryAlloc(MiB)).In(t))
	}
}

func TestCloseLetsGoOfOnPressure(t *testing.T) {
	_, alice, _ := twoShares(t)
	tenant := connectTo(t, alice)
	outer := Share(t, tenant, "", 0, 0)
	for _, c := range []struct{ subscribed, closed *actors.Device }{{Share(t, outer, "", 0, 0), outer}, {tenant, tenant}} {
		cache := new([MiB]byte)
		kept := weak.Make(cache)
		stop := c.subscribed.OnPressure(func(int64) { cache[0]++ })
		require.NoError(t, c.closed.Close(Background))
		runtime.GC()
		require.Nil(t, kept.Value())
		stop()
	}
}

func TestOnlyTheOperatorHearsWhoATenantWaitsBehind(t *testing.T) {
	OnFakeClock(t, 32*MiB, func(t *testing.T, dev *actors.Device) {
		alice, bob := Share(t, dev, "alice", 0, 0), Share(t, dev, "bob", 0, 0)
		tenant := connectTo(t, alice)
		defer Free(t, Alloc(t, alice, 16*MiB))
		defer bob.AllocFuture(Background, 24*MiB).Cancel()
		defer alice.AllocFuture(Background, 8*MiB).Cancel()
		require.Contains(t, Must(tenant.Waiting(Background)).In(t)[0].Reason, "bytes in another budget")
		require.Contains(t, Must(dev.Waiting(Background)).In(t)[1].Reason, "bytes in bob")
	})
}
