package stream_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// These tests are of the CPU's uses of a buffer, which wait for the stream work that named the same bytes and for no other.

// hold queues a kernel that runs until the function that it returns is called, and then does what it is given.
func hold(t *testing.T, s *actors.Stream, then func(), uses ...actors.Buffer) (release func()) {
	released := make(chan struct{})
	require.NoError(t, s.Run(func(native uintptr) error {
		return devices.SimLaunch(native, func() {
			<-released
			then()
		})
	}, uses...))
	return func() { close(released) }
}

func TestEachUseWaitsForTheWorkOnItsBytesAlone(t *testing.T) {
	for name, use := range map[string]func(b, other actors.Buffer) error{
		"Bytes":     func(b, _ actors.Buffer) error { return ErrorOf(b.Bytes()) },
		"View":      func(b, _ actors.Buffer) error { return ErrorOf(actors.View[uint8](b)) },
		"ReadAt":    func(b, _ actors.Buffer) error { return ErrorOf(b.ReadAt(make([]byte, 1), 0)) },
		"WriteAt":   func(b, _ actors.Buffer) error { return ErrorOf(b.WriteAt(make([]byte, 1), 0)) },
		"Copy from": func(b, other actors.Buffer) error { return actors.Copy(Background, other, b) },
		"Copy to":   func(b, other actors.Buffer) error { return actors.Copy(Background, b, other) },
	} {
		OnFakeClock(t, 2*MiB, func(t *testing.T, card *actors.Device) {
			host, s := leaktest.Device(t, devices.Host(), actors.WithChecks(nil)), NewStream(t, card)
			whole, other := Alloc(t, host, 2*KiB), Alloc(t, host, KiB)
			defer Free(t, whole, other)
			named, rest := Must(whole.Slice(0, KiB)).In(t), Must(whole.Slice(KiB, KiB)).In(t)
			require.NoError(t, use(named, other), name)
			release := hold(t, s, func() {}, named)

			require.NoError(t, use(rest, other), name)
			require.NoError(t, ErrorOf(named.Addr()))
			used := Async(func() error { return use(named, other) })
			Pass(time.Minute)
			require.False(t, IsDone(used), name)
			release()
			require.NoError(t, Receive(t, used), name)
		})
	}
}

func TestAReadFailsWithTheWorkThatItWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := Must(actors.SpawnDevice(nil, devices.Sim(2*MiB))).In(t)
		b := Alloc(t, dev, KiB)
		release := hold(t, NewStream(t, dev), func() { panic("a bad kernel") }, b)
		read := Async(func() error { return ErrorOf(b.ReadAt(make([]byte, 1), 0)) })
		synctest.Wait()
		release()
		require.ErrorIs(t, Receive(t, read), core.ErrDevice)
		Free(t, b)
		_ = dev.Close(Background) // it may repeat the failure
	})
}

func TestAClaimsBufferNeedsItsStreamNeitherToShrinkNorToBeCleared(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		s := NewStream(t, dev)
		release := hold(t, s, func() {})
		b := Alloc(t, Claim(t, dev, MiB), KiB, actors.OnStream(s))
		Free(t, Must(b.Resize(Background, 1)).In(t))
		release()
		require.NoError(t, s.Close(Background))

		b = Alloc(t, Claim(t, dev, MiB), KiB, actors.OnStream(s))
		require.Equal(t, make([]byte, KiB), Contents(t, b))
		Free(t, b)
	})
}
