package main

import (
	"context"
	"io"
	"strconv"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
)

// spoolPool is a parquet.BufferPool.
type spoolPool struct{ dev *actors.Device }

func (p spoolPool) GetBuffer() io.ReadWriteSeeker {
	return bufferio.NewSpool(context.Background(), p.dev)
}
func (spoolPool) PutBuffer(b io.ReadWriteSeeker) { check(b.(io.Closer).Close()) }

func TestParquetGoUsesSpoolsAsColumnBuffers(t *testing.T) {
	type record struct {
		Number int64
		Text   string
	}
	want := make([]record, 200_000)
	for i := range want {
		want[i] = record{int64(i) * int64(i), strconv.Itoa(i)}
	}
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(64<<20))
	file := bufferio.NewSpool(t.Context(), leaktest.Device(t, devices.Host()))
	defer file.Close()
	require.NoError(t, parquet.Write(file, want, parquet.ColumnPageBuffers(spoolPool{dev}), parquet.MaxRowsPerRowGroup(80_000)))
	require.Greater(t, must(dev.Stats(t.Context())).PeakAllocated, int64(1<<20))
	require.Equal(t, want, must(parquet.Read[record](file, file.Size())))
}
