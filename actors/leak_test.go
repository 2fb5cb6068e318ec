package actors_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func live(t testing.TB, dev *actors.Device) []actors.Leak { return Must(dev.Live(Background)).In(t) }

func TestLiveNamesTheOwnerAndHasAnAgeOnlyWithStacks(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	owner := NewProbe(dev.System())
	defer owner.Stop(t)
	b := Alloc(t, dev, 1, actors.OwnedBy(owner.Pid))
	defer Free(t, b)
	require.Equal(t, []actors.Leak{{Place: b.Place(), Size: 1, Owner: owner.Pid.Id}}, live(t, dev))
}

func TestGiveAndResizeKeepAnAgeWhichSplitsNoGroupOfLeaks(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		claim, began := Claim(t, dev, 32*MiB), time.Now()
		var held []actors.Buffer
		for range 3 {
			held = append(held, Alloc(t, claim, KiB))
			Pass(time.Second)
		}
		held[0] = Must(Must(held[0].Give(nil)).In(t).Resize(Background, 8*MiB)).In(t)
		var ages []time.Duration
		for _, leak := range live(t, claim) {
			ages = append(ages, leak.Since.Sub(began))
		}
		require.ElementsMatch(t, []time.Duration{0, time.Second, 2 * time.Second}, ages)
		require.ErrorContains(t, claim.Close(Ended()), "2 x 1024 bytes")
		Free(t, held...)
	})
}

func TestFreedBufferThatIsPinnedIsALeakOfCloseAndNotLive(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		stuck, other, claim := NewStream(t, dev), NewStream(t, dev), Claim(t, dev, MiB)
		b := Alloc(t, claim, 100, actors.Tagged("input"))
		release := Stall(t, stuck, b)
		require.NoError(t, other.Run(Nothing, b))
		Finish(t, other)
		require.Equal(t, "stream 1 of sim:0", live(t, claim)[0].PinnedBy)

		Free(t, b)
		require.Empty(t, live(t, dev))
		var leaked *actors.LeakError
		require.ErrorAs(t, claim.Close(Ended()), &leaked)
		require.Len(t, leaked.Leaks, 1)
		require.Regexp(t, `(?s)freed but still pinned: 1, with 100 bytes.*"input".*freed but pinned by stream 1 of sim:0.*`+t.Name(), leaked.Error())
		release()
		require.NoError(t, claim.Close(Background))
	})
}

func TestLiveNamesACopyThatPins(t *testing.T) {
	stuck := NewBarrier("WriteAt")
	dev := PlainDevice(t, &Hooked{Device: devices.Sim(GiB), Before: stuck.Hook})
	b := Alloc(t, dev, 1)
	written := Async(func() error { return ErrorOf(b.WriteAt([]byte{1}, 0)) })
	Receive(t, stuck.Reached)
	require.Equal(t, "a copy", live(t, dev)[0].PinnedBy)
	stuck.Open()
	require.NoError(t, <-written)
	require.Empty(t, live(t, dev)[0].PinnedBy)
	Free(t, b)
}

func TestATenantListsOnlyItsOwnAndNothingOnceClosed(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		closed := Share(t, dev, "", 0, 0)
		require.NoError(t, closed.Close(Background))
		for range 2 {
			share := Share(t, dev, "", 0, 4*MiB)
			defer Free(t, Alloc(t, share, 2*MiB), Alloc(t, Share(t, share, "", 0, 0), 2*MiB))
			claim := Claim(t, share, MiB)
			for range 300 { // more than a page
				defer claim.AllocFuture(Background, KiB).Cancel()
			}
			require.Len(t, live(t, share), 2)
			require.Empty(t, live(t, claim))
			require.Len(t, Must(share.Waiting(Background)).In(t), 300)
		}
		require.Len(t, Must(dev.Waiting(Background)).In(t), 600)
		require.Empty(t, live(t, closed))
		require.Empty(t, Must(closed.Waiting(Background)).In(t))
	})
}

type failedTest struct{ RecordingTest }

func (*failedTest) Failed() bool { return true }

func TestPlainDeviceDoesNotWaitForTheBuffersOfAFailedTest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failed, start := &failedTest{RecordingTest{TB: t}}, time.Now()
		held := Alloc(t, PlainDevice(failed, devices.Sim(2*MiB)), KiB)
		require.Contains(t, failed.Finish(), "buffers not freed: 1")
		require.Zero(t, time.Since(start))
		Free(t, held)
	})
}
