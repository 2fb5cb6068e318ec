package tests

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/inspect"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// The first three tests are the steps of docs/finding-a-leak.md.

func TestFindingALeakWithPprof(t *testing.T) {
	dev := serveDevice(t, nil, devices.Host(), actors.WithStacks())
	lost, allocated := Must(dev.TryAlloc(3*MiB, actors.Tagged("thumbnail"))).In(t), Here()
	defer Free(t, lost)

	var profile bytes.Buffer
	require.NoError(t, inspect.WriteProfile(Background, &profile, dev))
	path := filepath.Join(t.TempDir(), "allot.pb.gz")
	require.NoError(t, os.WriteFile(path, profile.Bytes(), 0o600))
	top := Must(exec.Command("go", "tool", "pprof", "-top", "-lines", "-tagfocus", "tag=thumbnail", path).CombinedOutput()).In(t)
	require.Regexp(t, `3MB +100%.*\Q`+allocated+`\E`, string(top))
}

func TestFindingAWriteAfterFree(t *testing.T) {
	OnEach(t, []DeviceMaker{OnHost, OnHeap, OnFakePinned}, func(t *testing.T, d devices.Device) {
		test := &RecordingTest{TB: t}
		dev := leaktest.Device(test, d)
		b, allocated := Must(dev.TryAlloc(100)).In(t), Here()
		p := Must(b.Bytes()).In(t)
		_, freed := b.Free(), Here()
		successor := Alloc(t, dev, 100, actors.Zeroed())
		p[42] = 7
		require.Zero(t, Contents(t, successor)[42], "the memory was not held back")
		Free(t, successor)
		require.Regexp(t, `write after Free, at offset 42 .*\nallocated at\n.*\n\t\Q`+allocated+`\E(?s:.*)freed at\n.*\n\t\Q`+freed+`\E`, test.Finish())
	})
}

// byteAt does what C code would with an address.
func byteAt(addr uintptr) *byte { return *(**byte)(unsafe.Pointer(&addr)) }

func TestFindingAnOverrun(t *testing.T) {
	test := &RecordingTest{TB: t}
	dev := leaktest.Device(test, devices.Host())
	b, allocated := Must(dev.TryAlloc(4096)).In(t), Here()
	*byteAt(Must(b.Addr()).In(t) + 4096) = 0
	_, freed := b.Free(), Here()
	require.Regexp(t, `write past the end, at offset 4096 .*\nallocated at\n.*\n\t\Q`+allocated+`\E(?s:.*)freed at\n.*\n\t\Q`+freed+`\E`, test.Finish())
}

func TestChecksCoverPoolsAndPackets(t *testing.T) {
	reports := make(chan error, 10)
	dev := leaktest.Device(t, devices.Host(), actors.WithChecks(func(err error) { reports <- err }))
	p := SpawnPool(t, dev, pool.Config{Size: 10, Keep: 1})
	b := Request(t, p)
	addr := Must(b.Addr()).In(t)
	*byteAt(addr + 10) = 0
	Free(t, b)
	require.ErrorContains(t, Receive(t, reports), "write past the end")
	*byteAt(addr) = 0
	require.NoError(t, TryAndFree(p))
	require.ErrorContains(t, Receive(t, reports), "write after Free")

	packet := Must(Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{})).In(t).TryReserve(1)).In(t)
	stale := Must(packet.Bytes()).In(t)
	_, released := packet.Release(), Here()
	stale[0] = 0
	require.NoError(t, dev.Close(Background))
	require.ErrorContains(t, Receive(t, reports), released)
	require.Empty(t, reports)
}

func TestChecksChangeNeitherWhatFitsNorTheFigures(t *testing.T) {
	for _, maker := range []DeviceMaker{OnHost, OnHeap} {
		devs := [2]*actors.Device{serveDevice(t, nil, maker.Open(t), actors.WithLimit(MiB)), leaktest.Device(t, maker.Open(t), actors.WithLimit(MiB))}
		random := rand.New(rand.NewPCG(1, 2))
		var held [][2]actors.Buffer
		for range 2000 {
			size := 1 + random.IntN(1<<random.IntN(20))
			plain, plainErr := devs[0].TryAlloc(size)
			guarded, guardedErr := devs[1].TryAlloc(size)
			require.Equal(t, plainErr == nil, guardedErr == nil)
			if plainErr == nil {
				held = append(held, [2]actors.Buffer{plain, guarded})
			} else {
				i := random.IntN(len(held))
				Free(t, held[i][:]...)
				held = append(held[:i], held[i+1:]...)
			}
			require.Equal(t, Stats(t, devs[0]), Stats(t, devs[1]))
		}
		for _, pair := range held {
			Free(t, pair[:]...)
		}
	}
}
