package bufferio_test

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

var spillMiB = flag.Int("spill", 64, "the MiB that the child process spools; try 1024")

func newDisk(t *testing.T, capacity int64) *actors.Device {
	return leaktest.Device(t, Must(devices.Disk(t.TempDir(), capacity)).In(t))
}

func spillingSpool(t *testing.T, dev, disk *actors.Device, opts ...actors.AllocOption) *bufferio.Spool {
	spool := bufferio.NewSpool(Background, dev, opts...)
	t.Cleanup(func() { require.NoError(t, spool.Close()) })
	spool.SpillTo(disk)
	return spool
}

func requireHolds(t *testing.T, spool *bufferio.Spool, want []byte) {
	t.Helper()
	got := Must(io.ReadAll(io.NewSectionReader(spool, 0, spool.Size()))).In(t)
	require.True(t, bytes.Equal(want, got))
}

func TestAFullDiskIsAnErrorInAFullClaimAndLosesNothing(t *testing.T) {
	claim := Claim(t, leaktest.Device(t, devices.Host()), MiB)
	roomy := newDisk(t, 2*MiB)
	spool, data := spillingSpool(t, claim, newDisk(t, 2*MiB)), Pattern(1, 4*MiB)
	n, err := spool.Write(data)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	require.ErrorIs(t, err, core.ErrTooLarge)
	require.InDelta(t, 3*MiB, n, 64*KiB)

	closed := newDisk(t, MiB)
	require.NoError(t, closed.Close(Background))
	for disk, want := range map[*actors.Device]error{closed: core.ErrClosed, {}: core.ErrInvalid, nil: core.ErrTooLarge} {
		spool.SpillTo(disk)
		require.ErrorIs(t, ErrorOf(spool.Write(data[n:])), want)
	}
	spool.SpillTo(roomy)
	Must(spool.Write(data[n:])).In(t)
	requireHolds(t, spool, data)
	(*bufferio.Spool)(nil).SpillTo(closed)
}

func TestASpoolWaitsForMemoryOnlyOnceTheDiskIsFull(t *testing.T) {
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(MiB))
	disk, other := newDisk(t, 2*MiB), Alloc(t, dev, MiB)
	spool, data := spillingSpool(t, dev, disk), Pattern(1, 2*MiB+512*KiB)
	written := Async(func() error { return ErrorOf(spool.Write(data)) })
	Eventually(t, "the disk fills", func() bool { return spool.Size() > 2*MiB-64*KiB })
	AwaitWaiters(t, dev, 1)
	Free(t, other)
	require.NoError(t, Receive(t, written))
	requireHolds(t, spool, data)
}

func TestASpoolTakesTheDisksRoomFromACache(t *testing.T) {
	dev, disk := leaktest.Device(t, devices.Host(), actors.WithLimit(2*MiB)), newDisk(t, 4*MiB)
	entries := Must(cache.Spawn(dev, cache.Config{Below: []*actors.Device{disk}})).In(t)
	defer entries.Close(Background)
	for i := range 12 {
		require.NoError(t, entries.Put(fmt.Sprint(i), Must(dev.Alloc(Background, MiB)).In(t)))
	}
	require.GreaterOrEqual(t, Stats(t, disk).Allocated, int64(3*MiB))
	spool, data := spillingSpool(t, Claim(t, dev, 64*KiB), disk), Pattern(1, 4*MiB)
	Must(spool.ReadFrom(bytes.NewReader(data))).In(t)
	requireHolds(t, spool, data)
}

func TestASpoolSpillsWhateverItsOptions(t *testing.T) {
	card, disk := leaktest.Device(t, devices.Sim(4*MiB)), newDisk(t, 16*MiB)
	owner := card.System().Root.Spawn(actor.PropsFromFunc(func(actor.Context) {}))
	t.Cleanup(func() { require.NoError(t, card.System().Root.StopFuture(owner).Wait()) })
	spool := spillingSpool(t, card, disk, actors.OnStream(NewStream(t, card)), actors.OwnedBy(owner), actors.Zeroed(), actors.Tagged("body"))
	data := Pattern(1, 8*MiB)
	Must(spool.ReadFrom(bytes.NewReader(data))).In(t)
	requireHolds(t, spool, data)
	require.Equal(t, "body", Must(disk.Live(Background)).In(t)[0].Tag)
}

// A spy is a reader that keeps what was in the slice that it was given.
type spy struct{ saw []byte }

func (s *spy) Read(p []byte) (int, error) {
	s.saw = append(s.saw, p...)
	return 0, io.EOF
}

func TestASpoolShowsNoBytesOfTheDisksEarlierTenant(t *testing.T) {
	const secret = "secret"
	OnEach(t, []DeviceMaker{OnDisk, OnHost}, func(t *testing.T, d devices.Device) {
		disk := leaktest.Device(t, d)
		earlier := Alloc(t, disk, MiB)
		Write(t, earlier, bytes.Repeat([]byte(secret), MiB/len(secret)))
		Free(t, earlier)
		claim := Claim(t, leaktest.Device(t, devices.Host()), MiB)
		other := Alloc(t, claim, MiB)
		spool, reader := spillingSpool(t, claim, disk), new(spy)
		Must(spool.Write([]byte("a"))).In(t)
		Must(spool.ReadFrom(reader)).In(t)

		// A write under a Reader copies the segment from the disk into memory, which ReadFrom then hands out.
		sharer := Must(spool.NewReader()).In(t)
		defer sharer.Close()
		Free(t, other)
		Must(spool.Seek(0, io.SeekStart)).In(t)
		Must(spool.Write([]byte("b"))).In(t)
		Must(spool.ReadFrom(reader)).In(t)
		require.False(t, bytes.Contains(reader.saw, []byte(secret)))
		requireHolds(t, spool, []byte("b"))
	})
}

func TestASpoolSpillsInLittleMemoryAndAKillLeavesNoFile(t *testing.T) {
	dir, program := t.TempDir(), filepath.Join(t.TempDir(), "spill.exe")
	said, err := platform.Go(t, "build", "-o", program, "./testdata/spill").CombinedOutput()
	require.NoError(t, err, string(said))
	child := platform.Command(program, dir, strconv.Itoa(*spillMiB))
	child.Stderr = os.Stderr
	input := Must(child.StdinPipe()).In(t)
	defer input.Close()
	out := bufio.NewReader(Must(child.StdoutPipe()).In(t))
	require.NoError(t, child.Start())
	require.Equal(t, "spilled\n", Must(out.ReadString('\n')).In(t))
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", child.Process.Pid))
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	Eventually(t, "the folder is empty", func() bool { return len(Must(os.ReadDir(dir)).In(t)) == 0 })

	platform.SkipUnderQEMU(t, "resident memory includes the emulator's own")
	peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if peak == nil {
		t.Skip("the peak of resident memory is read from Linux's /proc")
	}
	peakKiB := Must(strconv.Atoi(string(peak[1]))).In(t)
	t.Logf("%d MiB spooled with a peak of %.1f MiB resident", *spillMiB, float64(peakKiB)/KiB)
	require.Less(t, peakKiB*KiB, 32*MiB)
}
