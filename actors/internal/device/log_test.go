package device_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/internal/trace"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// logging gives a device that the test must close.
func logging(t *testing.T, w writerFunc) *actors.Device {
	return Must(actors.SpawnDevice(nil, devices.Sim(GiB), actors.WithLog(w))).In(t)
}

// tally counts the rows of a log, and the events that its gaps stand for.
func tally(t *testing.T, log *bytes.Buffer) (rows, lost int) {
	rows = bytes.Count(log.Bytes(), []byte("\n")) - 1
	for e, err := range trace.Events(log) {
		if err != nil {
			t.Fatal(err)
		} else if e.Action == trace.Gap {
			rows, lost = rows-1, lost+e.Size
		}
	}
	return rows, lost
}

func churn(t *testing.T, dev *actors.Device, events int) {
	for range events / 2 {
		if b, err := dev.TryAlloc(1); err != nil || b.Free() != nil {
			t.Fatal(err)
		}
	}
}

func TestStuckLogStallsNothingAndLeavesAGap(t *testing.T) {
	const events = 300_000
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		stuck := make(chan struct{})
		dev := logging(t, func(p []byte) (int, error) {
			<-stuck
			return log.Write(p)
		})
		churn(t, dev, events)
		require.ErrorContains(t, dev.Close(Background), "the allocation log is incomplete")
		close(stuck)
		synctest.Wait()
		rows, lost := tally(t, &log)
		require.Positive(t, lost)
		require.Equal(t, events, rows+lost)
	})
}

func TestFailingLogStaysWellFormedAndCountsItsLosses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		random, failing := rand.New(rand.NewPCG(1, 2)), make(chan struct{})
		dev := logging(t, func(p []byte) (int, error) {
			if IsDone(failing) || random.IntN(2) == 0 {
				return log.Write(p)
			}
			n, _ := log.Write(p[:random.IntN(len(p))])
			return n, ErrInjected
		})
		for range 100 {
			churn(t, dev, 10)
			synctest.Wait()
		}
		close(failing)
		require.ErrorIs(t, dev.Close(Background), ErrInjected)
		rows, lost := tally(t, &log)
		require.Positive(t, lost)
		require.Equal(t, 1000, rows+lost)
	})
}

func TestCloseReportsEveryWayInWhichALogsWriterFails(t *testing.T) {
	for text, w := range map[string]writerFunc{
		"short write":         func([]byte) (int, error) { return 0, nil },
		"panic: broken":       func([]byte) (int, error) { panic("broken") },
		"ended its goroutine": func([]byte) (int, error) { runtime.Goexit(); return 0, nil },
	} {
		dev := logging(t, w)
		churn(t, dev, 2)
		require.ErrorContains(t, dev.Close(Background), text)
	}
}
