package stream_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/internal/device"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/shell"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// These tests are of the buffers that failed work may have written.

func crash() { panic("a bad kernel") }

// A sleepyCard is a Sim whose waits for events return only once wake is closed, as on a goroutine that is slow to be scheduled.
type sleepyCard struct {
	devices.Device
	wake chan struct{}
}

type sleepyStream struct {
	devices.Stream
	wake chan struct{}
}

type sleepyEvent struct {
	devices.Event
	wake chan struct{}
}

func (c sleepyCard) NewStream() (devices.Stream, error) { return c.BorrowStream(1) }

func (c sleepyCard) BorrowStream(native uintptr) (devices.Stream, error) {
	s, err := c.Device.(devices.Streamer).BorrowStream(native)
	return sleepyStream{s, c.wake}, err
}

func (s sleepyStream) Record() (devices.Event, error) {
	e, err := s.Stream.Record()
	return sleepyEvent{e, s.wake}, err
}

func (e sleepyEvent) Succeeded() bool { return e.Event.(interface{ Succeeded() bool }).Succeeded() }

func (e sleepyEvent) Wait() error {
	<-e.wake
	return e.Event.Wait()
}

func TestThePollOfATryDoesNotTakeFailedWorkForDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wake := make(chan struct{})
		card := PlainDevice(t, sleepyCard{devices.Sim(2 * MiB), wake})
		s, output := NewStream(t, card), Alloc(t, card, 2*MiB)
		hold(t, s, crash, output)()
		Pass(time.Second)
		require.ErrorIs(t, ErrorOf(card.TryAlloc(MiB)), core.ErrOutOfMemory)
		close(wake)
		synctest.Wait()

		_, readErr := output.ReadAt(make([]byte, 1), 0)
		Free(t, output)
		require.ErrorIs(t, s.Close(Background), core.ErrDevice)
		require.ErrorIs(t, readErr, core.ErrDevice)
	})
}

func TestAMoveInPiecesDoesNotHideFailedWork(t *testing.T) {
	host, card := leaktest.Device(t, devices.Host(), actors.WithLimit(32*MiB)), PlainDevice(t, devices.Sim(2*MiB))
	s, claim := NewStream(t, card), Claim(t, host, 26*MiB)
	output, inTheWay := Alloc(t, claim, 14*MiB), Alloc(t, claim, KiB)
	release := hold(t, s, crash, output)
	fence := Must(s.Fence()).In(t)
	release()
	<-fence.Done()

	require.ErrorIs(t, ErrorOf(output.Resize(Background, 25*MiB)), core.ErrDevice)
	require.ErrorIs(t, s.Close(Background), core.ErrDevice)
	Free(t, Must(output.Resize(Background, 25*MiB)).In(t), inTheWay)
}

func TestBytesTakesNoTurnOnceTheOutputOfFailedWorkIsFreed(t *testing.T) {
	host, card := leaktest.Device(t, devices.Host()), PlainDevice(t, devices.Sim(2*MiB))
	s, output, other := NewStream(t, card), Alloc(t, host, KiB), Alloc(t, host, KiB)
	release := hold(t, s, crash, output)
	fence := Must(s.Fence()).In(t)
	release()
	<-fence.Done()

	Free(t, output)
	require.NoError(t, ErrorOf(other.Bytes()))
	on := Must((*shell.Front)(host).Backend()).In(t)
	require.Zero(t, on.(*device.Device).Table().Works.Load())
	Free(t, other)
	require.ErrorIs(t, s.Close(Background), core.ErrDevice)
}
