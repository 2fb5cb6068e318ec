package pool_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestAQueueReadsAFileWithODirect(t *testing.T) {
	dev, path, want := leaktest.Device(t, devices.Host()), filepath.Join(t.TempDir(), "data"), Pattern(1, 64*KiB)
	defer Free(t, Alloc(t, dev, 1)) // so that the next address is not aligned by chance
	q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{Size: 16 * KiB, Alignment: 4096, Name: "direct"})).In(t)
	require.Equal(t, "direct", q.PID().Id)
	require.NoError(t, os.WriteFile(path, want, 0o600))
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0)
	if errors.Is(err, syscall.EINVAL) {
		t.Skip("this file system has no O_DIRECT")
	}
	require.NoError(t, err)
	defer file.Close()
	for part := range slices.Chunk(want, 16*KiB) {
		written := Must(q.Reserve(Background, len(part))).In(t)
		require.NoError(t, written.Commit(Must(file.Read(Must(written.Bytes()).In(t))).In(t)))
		read := Must(q.Next(Background)).In(t)
		require.Equal(t, part, Must(read.Bytes()).In(t))
		require.NoError(t, read.MarkRead())
	}
}
