package tests

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/internal/trace"
)

var moreTraces = flag.String("traces", "", "a glob of further traces that must fit under 1.02 times their peak")

func onEachTrace(t *testing.T, test func(t *testing.T, path string, events []trace.Event, peak int64)) {
	var files []string
	for _, glob := range []string{"../examples/replay/*.csv.gz", "testdata/*.csv.gz", *moreTraces} {
		files = append(files, Must(filepath.Glob(glob)).In(t)...)
	}
	require.GreaterOrEqual(t, len(files), 4)
	for _, path := range files {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			events, peak := loadTrace(t, path)
			test(t, path, events, peak)
		})
	}
}

func loadTrace(t testing.TB, path string) (events []trace.Event, peak int64) {
	file := Must(os.Open(path)).In(t)
	defer file.Close()
	events, peak, err := trace.Load(file)
	require.NoError(t, err)
	return events, peak
}

func replay(t testing.TB, dev *actors.Device, events []trace.Event) {
	var live []actors.Buffer
	for _, e := range events {
		if e.Slot == len(live) {
			live = append(live, actors.Buffer{})
		}
		var err error
		if e.Action == trace.Allocate {
			live[e.Slot], err = dev.TryAlloc(e.Size)
		} else {
			err = live[e.Slot].Free()
		}
		if err != nil {
			t.Fatalf("line %d: %v", e.Line, err)
		}
	}
}

func TestTracesFitTightlyAndSettle(t *testing.T) {
	onEachTrace(t, func(t *testing.T, path string, events []trace.Event, peak int64) {
		percent := int64(101)
		if further, _ := filepath.Match(*moreTraces, path); further {
			percent = 102
		}
		tight := Must(actors.SpawnDevice(nil, devices.Sim(peak*percent/100))).In(t)
		replay(t, tight, events)
		require.Equal(t, peak, Stats(t, tight).PeakAllocated)
		require.NoError(t, tight.Close(Background))

		roomy := Must(actors.SpawnDevice(nil, devices.Sim(8*peak))).In(t)
		replay(t, roomy, events)
		calls := Stats(t, roomy).DriverCalls
		replay(t, roomy, events)
		require.Equal(t, calls, Stats(t, roomy).DriverCalls, "the second pass called the driver")
		require.NoError(t, roomy.Close(Background))
	})
}

func TestACardAtItsLimitMovesHandlesAndCreatesNoMore(t *testing.T) {
	onEachTrace(t, func(t *testing.T, _ string, events []trace.Event, peak int64) {
		driver := cudatest.Fake(t)
		driver.Call("fakeCapacity", uintptr(2*peak))
		dev := Must(actors.SpawnDevice(nil, driver.Open(0), actors.WithLimit(peak*105/100))).In(t)
		replay(t, dev, events)
		created := float64(driver.Call("fakeCreatedMiB")*MiB) / float64(Stats(t, dev).Limit)
		t.Logf("created %.3f times the limit", created)
		require.LessOrEqual(t, created, 1.1)
		require.NoError(t, dev.Close(Background))
	})
}

// replayAhead is replay in which a kernel uses each buffer just before its free. A kernel ends only when more than ahead are queued,
// or a request waits. It gives the share of the requests that did.
func replayAhead(t *testing.T, dev *actors.Device, events []trace.Event, ahead int) (waited float64) {
	s, mayEnd, queued := NewStream(t, dev), make(chan struct{}), 0
	defer close(mayEnd)
	endOne := func() {
		mayEnd <- struct{}{}
		queued--
		Pass(time.Millisecond)
	}
	live := map[int]actors.Buffer{}
	for _, e := range events {
		if e.Action == trace.Free {
			require.NoError(t, s.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { <-mayEnd }) }, live[e.Slot]))
			Free(t, live[e.Slot])
			if queued++; queued > ahead {
				endOne()
			}
			continue
		}
		if ahead >= len(events) {
			live[e.Slot] = Alloc(t, dev, e.Size, actors.OnStream(s))
			continue
		}
		f := dev.AllocFuture(Background, e.Size, actors.OnStream(s))
		if synctest.Wait(); !IsDone(f.Done()) {
			waited += 2 / float64(len(events))
		}
		for !IsDone(f.Done()) {
			require.Positive(t, queued, "line %d waits for ever", e.Line)
			endOne()
		}
		live[e.Slot] = Granted(t, f)
	}
	return waited
}

func TestTracesNeedNoMoreWhenTheyRunAheadOfTheirStream(t *testing.T) {
	onEachTrace(t, func(t *testing.T, _ string, events []trace.Event, peak int64) {
		synctest.Test(t, func(t *testing.T) {
			plain, stalled := PlainDevice(t, devices.Sim(1<<50)), PlainDevice(t, devices.Sim(1<<50))
			replay(t, plain, events)
			replayAhead(t, stalled, events, len(events))
			require.InEpsilon(t, Stats(t, plain).PeakReserved, Stats(t, stalled).PeakReserved, 0.01)
			waited := replayAhead(t, PlainDevice(t, devices.Sim(peak*102/100)), events, 256)
			t.Logf("stalled over plain: %.4f; under 1.02, %.2f%% of requests waited", float64(Stats(t, stalled).PeakReserved)/float64(Stats(t, plain).PeakReserved), 100*waited)
		})
	})
}
