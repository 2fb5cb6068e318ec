package tests

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/inspect"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// These tests are the steps of docs/finding-a-leak.md.

func TestFindingALeakWithPprof(t *testing.T) {
	dev := serveDevice(t, nil, devices.Host(), actors.WithStacks())
	lost, allocated := Must(dev.TryAlloc(3*MiB, actors.Tagged("thumbnail"))).In(t), Here()
	defer Free(t, lost)

	var profile bytes.Buffer
	require.NoError(t, inspect.WriteProfile(Background, &profile, dev))
	path := filepath.Join(t.TempDir(), "allot.pb.gz")
	require.NoError(t, os.WriteFile(path, profile.Bytes(), 0o600))
	top := Must(platform.Go(t, "tool", "pprof", "-top", "-lines", "-tagfocus", "tag=thumbnail", path).CombinedOutput()).In(t)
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

func TestFindingAnOverrun(t *testing.T) {
	test := &RecordingTest{TB: t}
	dev := leaktest.Device(test, devices.Host())
	b, allocated := Must(dev.TryAlloc(4096)).In(t), Here()
	*ByteAt(Must(b.Addr()).In(t) + 4096) = 0
	_, freed := b.Free(), Here()
	require.Regexp(t, `write past the end, at offset 4096 .*\nallocated at\n.*\n\t\Q`+allocated+`\E(?s:.*)freed at\n.*\n\t\Q`+freed+`\E`, test.Finish())
}
