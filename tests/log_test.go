package tests

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/internal/trace"
	"github.com/allot/allot/pool"
)

func TestLogReplaysToTheSamePeak(t *testing.T) {
	var log bytes.Buffer
	recorded := PlainDevice(t, devices.Sim(8*GiB), actors.WithLog(&log))
	events, _ := loadTrace(t, "testdata/resnet50-train.csv.gz")
	SpawnPool(t, recorded, pool.Config{Size: 3 * MiB, Keep: 2})
	require.Error(t, ErrorOf(recorded.TryAlloc(8*GiB)))
	replay(t, recorded, events)
	require.NoError(t, recorded.Close(Background))
	require.Regexp(t, `^Thread,Time,Action,Pointer,Size,Stream\n(0,\d\d:\d\d:\d\d\.\d{6},allocate,0x[0-9a-f]+,3145728,0x0\n){2}.*,allocate failure,\(nil\),8589934592,0x0\n`, log.String()[:400])

	logged, _, err := trace.Load(&log)
	require.NoError(t, err)
	replayed := PlainDevice(t, devices.Sim(8*GiB))
	replay(t, replayed, logged)
	require.Equal(t, Stats(t, recorded).PeakAllocated, Stats(t, replayed).PeakAllocated)
	require.Equal(t, Stats(t, recorded).PeakReserved, Stats(t, replayed).PeakReserved)
}
