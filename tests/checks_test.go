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
	"github.com/allot/allot/pool"
)

// The first three tests are the steps of docs/finding-a-leak.md.

func TestFindingALeakWithPprof(t *testing.T) {
	dev := serveDevice(t, nil, devices.Host(), actors.WithStacks())
	lost, allocated := must(dev.TryAlloc(3*MiB, actors.Tagged("thumbnail"))).in(t), here()
	defer free(t, lost)

	var profile bytes.Buffer
	require.NoError(t, inspect.WriteProfile(background, &profile, dev))
	path := filepath.Join(t.TempDir(), "allot.pb.gz")
	require.NoError(t, os.WriteFile(path, profile.Bytes(), 0o600))
	top := must(exec.Command("go", "tool", "pprof", "-top", "-lines", "-tagfocus", "tag=thumbnail", path).CombinedOutput()).in(t)
	require.Regexp(t, `3MB +100%.*\Q`+allocated+`\E`, string(top))
}

func TestFindingAWriteAfterFree(t *testing.T) {
	onEach(t, []deviceMaker{onHost, onHeap, onFakePinned}, func(t *testing.T, d devices.Device) {
		test := &recordingTest{TB: t}
		dev := leaktest.Device(test, d)
		b, allocated := must(dev.TryAlloc(100)).in(t), here()
		p := must(b.Bytes()).in(t)
		_, freed := b.Free(), here()
		successor := alloc(t, dev, 100, actors.Zeroed())
		p[42] = 7
		require.Zero(t, contents(t, successor)[42], "the memory was not held back")
		free(t, successor)
		require.Regexp(t, `write after Free, at offset 42 .*\nallocated at\n.*\n\t\Q`+allocated+`\E(?s:.*)freed at\n.*\n\t\Q`+freed+`\E`, test.finish())
	})
}

// byteAt does what C code would with an address.
func byteAt(addr uintptr) *byte { return *(**byte)(unsafe.Pointer(&addr)) }

func TestFindingAnOverrun(t *testing.T) {
	test := &recordingTest{TB: t}
	dev := leaktest.Device(test, devices.Host())
	b, allocated := must(dev.TryAlloc(4096)).in(t), here()
	*byteAt(must(b.Addr()).in(t) + 4096) = 0
	_, freed := b.Free(), here()
	require.Regexp(t, `write past the end, at offset 4096 .*\nallocated at\n.*\n\t\Q`+allocated+`\E(?s:.*)freed at\n.*\n\t\Q`+freed+`\E`, test.finish())
}

func TestChecksCoverPoolsAndPackets(t *testing.T) {
	reports := make(chan error, 10)
	dev := leaktest.Device(t, devices.Host(), actors.WithChecks(func(err error) { reports <- err }))
	p := spawnPool(t, dev, pool.Config{Size: 10, Keep: 1})
	b := request(t, p)
	addr := must(b.Addr()).in(t)
	*byteAt(addr + 10) = 0
	free(t, b)
	require.ErrorContains(t, receive(t, reports), "write past the end")
	*byteAt(addr) = 0
	require.NoError(t, tryAndFree(p))
	require.ErrorContains(t, receive(t, reports), "write after Free")

	packet := must(must(pool.SpawnQueue(background, dev, pool.QueueConfig{})).in(t).TryReserve(1)).in(t)
	stale := must(packet.Bytes()).in(t)
	_, released := packet.Release(), here()
	stale[0] = 0
	require.NoError(t, dev.Close(background))
	require.ErrorContains(t, receive(t, reports), released)
	require.Empty(t, reports)
}

func TestChecksChangeNeitherWhatFitsNorTheFigures(t *testing.T) {
	for _, maker := range []deviceMaker{onHost, onHeap} {
		devs := [2]*actors.Device{serveDevice(t, nil, maker.open(t), actors.WithLimit(MiB)), leaktest.Device(t, maker.open(t), actors.WithLimit(MiB))}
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
				free(t, held[i][:]...)
				held = append(held[:i], held[i+1:]...)
			}
			require.Equal(t, stats(t, devs[0]), stats(t, devs[1]))
		}
		for _, pair := range held {
			free(t, pair[:]...)
		}
	}
}
