package wire_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/sharedfile"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

// A mapper is a client that maps a device's file, and notices nothing: it never renews, and unmaps only when the test says so.
type mapper struct {
	*Probe
	t          *testing.T
	to         *actor.PID
	connection uint64
	mapping    *sharedfile.Mapping
}

func newMapper(t *testing.T, dev *actors.Device) *mapper {
	m := &mapper{Probe: NewProbe(dev.System()), t: t, to: dev.PID()}
	attached := Ask[*messages.Attached](t, m.Probe, m.to, &messages.Attach{Process: 4711})
	m.connection = attached.Connection
	m.mapping = Must(sharedfile.Open(attached.File, attached.FileIdentity, sharedfile.Mark{Connection: m.connection})).In(t)
	t.Cleanup(m.unmap)
	return m
}

func (m *mapper) unmap() { require.NoError(m.t, m.mapping.Close(errors.New("unmapped"))) }

func (m *mapper) alloc(owner *actor.PID) *messages.Handle {
	return Ask[*messages.Allocated](m.t, m.Probe, m.to, &messages.Alloc{Size: MiB, Owner: owner, Connection: m.connection}).Handle
}

func (m *mapper) locate(h *messages.Handle, pin bool) {
	Ask[*messages.Located](m.t, m.Probe, m.to, &messages.Locate{Handle: h, ForWriting: true, Pin: pin, Connection: m.connection})
}

func fileDevice(t *testing.T) *actors.Device {
	return leaktest.Device(t, OnFile.Open(t), actors.WithLimit(4*MiB))
}

func requireKept(t *testing.T, dev *actors.Device, buffers int) {
	t.Helper()
	live := Must(dev.Live(Background)).In(t)
	require.Len(t, live, buffers)
	for _, leak := range live {
		require.Contains(t, leak.PinnedBy, "the mapping of process 4711")
	}
}

func TestAMappedClientKeepsItsBuffersButNotItsWaiters(t *testing.T) {
	dev := fileDevice(t)
	m, member := newMapper(t, dev), NewProbe(dev.System())
	m.locate(m.alloc(nil), false)
	m.locate(m.alloc(member.Pid), false)
	m.Send(m.to, &messages.Alloc{Size: 4 * MiB, Wait: forEver, Connection: m.connection})
	AwaitWaiters(t, dev, 1)

	m.Stop(t)
	AwaitWaiters(t, dev, 0)
	requireKept(t, dev, 2)
	require.ErrorIs(t, ErrorOf(dev.TryAlloc(3*MiB)), core.ErrOutOfMemory)
	next := dev.AllocFuture(Background, 4*MiB)
	m.unmap()
	Free(t, awaited(t, next))
}

func TestAMappedClientOutlastsItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := fileDevice(t)
		m := newMapper(t, dev)
		m.locate(m.alloc(nil), false)
		Pass(time.Minute)
		Refused(t, m.Probe, m.to, &messages.Renew{Connection: m.connection}, core.ErrDevice)
		requireKept(t, dev, 1)
		m.unmap()
		Pass(200 * time.Millisecond)
		require.Zero(t, Stats(t, dev).Allocated)
	})
}

func TestAMappedClientKeepsItsPins(t *testing.T) {
	dev := fileDevice(t)
	m, b := newMapper(t, dev), Alloc(t, dev, 3*MiB)
	m.locate(b.Handle(), true)
	Ask[*messages.Done](t, m.Probe, m.to, &messages.Detach{Connection: m.connection})
	b = Must(b.Resize(Background, MiB)).In(t)
	requireKept(t, dev, 1)
	require.EqualValues(t, 3*MiB, Stats(t, dev).Allocated)
	next := dev.AllocFuture(Background, 3*MiB)
	m.unmap()
	Free(t, awaited(t, next), b)
}

func TestAMappingKeepsWhatItReachesOfAnotherConnection(t *testing.T) {
	dev := fileDevice(t)
	m, lost, unseen, closed := newMapper(t, dev), newMapper(t, dev), newMapper(t, dev), newMapper(t, dev)
	m.locate(lost.alloc(nil), false)
	m.locate(closed.alloc(nil), false)
	unseen.alloc(nil)
	stopped := NewProbe(dev.System())
	m.locate(m.alloc(stopped.Pid), false)

	lost.Stop(t)
	unseen.Stop(t)
	stopped.Stop(t)
	Ask[*messages.Done](t, closed.Probe, closed.to, &messages.Detach{Connection: closed.connection})
	Eventually(t, "one buffer is left, and kept", func() bool {
		live := Must(dev.Live(Background)).In(t)
		return len(live) == 1 && live[0].PinnedBy != ""
	})
	m.unmap()
	m.Stop(t)
	AwaitEmpty(t, dev)
}

func TestAWaiterGetsTheTailThatAnEndedSenderHadPinned(t *testing.T) {
	dev := fileDevice(t)
	b, sender := Alloc(t, dev, 3*MiB), NewProbe(dev.System())
	Ask[*messages.Located](t, sender, dev.PID(), &messages.Locate{Handle: b.Handle(), Pin: true})
	b = Must(b.Resize(Background, MiB)).In(t)
	next := dev.AllocFuture(Background, 3*MiB)
	sender.Stop(t)
	Free(t, awaited(t, next), b)
}

// awaited waits for a grant without a call that would wake the device.
func awaited(t *testing.T, f *actors.Future) actors.Buffer {
	Receive(t, f.Done())
	return Granted(t, f)
}
