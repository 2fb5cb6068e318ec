package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/arrowmem"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
)

// onDirtyMemory runs a test with our checks on, and again with them off so that memory is reused at once.
func onDirtyMemory(t *testing.T, test func(*testing.T, memory.Allocator)) {
	const limit = 64 << 20
	for name, opt := range map[string]actors.Option{"checked": {}, "unchecked": actors.WithChecks(nil)} {
		t.Run(name, func(t *testing.T) {
			dev := leaktest.Device(t, devices.Host(), actors.WithLimit(limit), opt)
			all := must(dev.TryAlloc(limit))
			copy(must(all.Bytes()), bytes.Repeat([]byte{0xff}, limit))
			check(all.Free())
			mem := memory.NewCheckedAllocator(must(arrowmem.New(dev)))
			test(t, mem)
			mem.AssertSize(t, 0)
		})
	}
}

var schema = arrow.NewSchema([]arrow.Field{
	{Name: "number", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
	{Name: "text", Type: arrow.BinaryTypes.String, Nullable: true},
	{Name: "flag", Type: arrow.FixedWidthTypes.Boolean, Nullable: true},
}, nil)

func build(mem memory.Allocator) arrow.RecordBatch {
	b := array.NewRecordBuilder(mem, schema)
	defer b.Release()
	for i := range 20_000 {
		if i%7 == 0 {
			for _, field := range b.Fields() {
				field.AppendNull()
			}
			continue
		}
		b.Field(0).(*array.Int64Builder).Append(int64(i) * int64(i))
		b.Field(1).(*array.StringBuilder).Append(strings.Repeat("ab", i%40))
		b.Field(2).(*array.BooleanBuilder).Append(i%3 == 0)
	}
	return b.NewRecordBatch()
}

func requireAsOnTheGoHeap(t *testing.T, column func(i int) arrow.Array) {
	want := build(memory.NewGoAllocator())
	for i, values := range want.Columns() {
		require.True(t, array.Equal(values, column(i)), "column %d", i)
	}
}

func TestArrowBuilders(t *testing.T) {
	onDirtyMemory(t, func(t *testing.T, mem memory.Allocator) {
		record := build(mem)
		defer record.Release()
		requireAsOnTheGoHeap(t, record.Column)
	})
}

func TestArrowIPCRoundTrip(t *testing.T) {
	onDirtyMemory(t, func(t *testing.T, mem memory.Allocator) {
		record := build(mem)
		defer record.Release()
		var file bytes.Buffer
		w := ipc.NewWriter(&file, ipc.WithSchema(schema), ipc.WithAllocator(mem), ipc.WithLZ4())
		require.NoError(t, w.Write(record))
		require.NoError(t, w.Close())

		r := must(ipc.NewReader(&file, ipc.WithAllocator(mem)))
		defer r.Release()
		require.True(t, r.Next())
		requireAsOnTheGoHeap(t, r.RecordBatch().Column)
	})
}

func TestArrowParquetRoundTrip(t *testing.T) {
	onDirtyMemory(t, func(t *testing.T, mem memory.Allocator) {
		record := build(mem)
		defer record.Release()
		var file bytes.Buffer
		properties := parquet.NewWriterProperties(parquet.WithAllocator(mem), parquet.WithCompression(compress.Codecs.Snappy))
		w := must(pqarrow.NewFileWriter(schema, &file, properties, pqarrow.NewArrowWriterProperties(pqarrow.WithAllocator(mem))))
		require.NoError(t, w.Write(record))
		require.NoError(t, w.Close())

		table := must(pqarrow.ReadTable(t.Context(), bytes.NewReader(file.Bytes()), parquet.NewReaderProperties(mem), pqarrow.ArrowReadProperties{}, mem))
		defer table.Release()
		requireAsOnTheGoHeap(t, func(i int) arrow.Array { return table.Column(i).Data().Chunk(0) })
	})
}

func TestEightParquetReadsInClaimsAllSucceed(t *testing.T) {
	const rows, limit = 3_000_000, 64 << 20
	numbers := arrow.NewSchema([]arrow.Field{{Name: "number", Type: arrow.PrimitiveTypes.Int64}}, nil)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, numbers)
	for i := range int64(rows) {
		builder.Field(0).(*array.Int64Builder).Append(i * i)
	}
	var file bytes.Buffer
	w := must(pqarrow.NewFileWriter(numbers, &file, parquet.NewWriterProperties(parquet.WithMaxRowGroupLength(rows/4)), pqarrow.DefaultWriterProps()))
	require.NoError(t, errors.Join(w.Write(builder.NewRecordBatch()), w.Close()))

	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(limit))
	read := func(most int64) (peak int64, _ error) {
		claim := must(dev.Claim(most))
		defer claim.Close(t.Context())
		mem := must(arrowmem.NewWaiting(t.Context(), claim))
		table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(file.Bytes()), parquet.NewReaderProperties(mem), pqarrow.ArrowReadProperties{}, mem)
		if err != nil {
			return 0, err
		}
		defer table.Release()
		assert.EqualValues(t, (rows-1)*(rows-1), table.Column(0).Data().Chunk(0).(*array.Int64).Value(rows-1))
		return must(claim.Stats(t.Context())).PeakAllocated, nil
	}
	peak := must(read(limit))
	t.Logf("one read needs %d MiB", peak>>20)
	require.Greater(t, peak, int64(limit/3), "three at once must not fit")
	var reads errgroup.Group
	for range 8 {
		reads.Go(func() error {
			_, err := read(peak)
			return err
		})
	}
	require.NoError(t, reads.Wait())
}

func TestJobsThatWriteBloomFiltersFinishInTheirClaims(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(32<<20))
	var jobs errgroup.Group
	for range 6 {
		jobs.Go(func() error {
			claim := must(dev.Claim(16 << 20))
			mem := must(arrowmem.NewWaiting(ctx, claim))
			record := build(mem)
			properties := parquet.NewWriterProperties(parquet.WithAllocator(mem), parquet.WithBloomFilterEnabled(true), parquet.WithMaxRowGroupLength(10_000))
			var err error
			for range 4 { // the filters of all these files would pass the claim
				w := must(pqarrow.NewFileWriter(schema, io.Discard, properties, pqarrow.NewArrowWriterProperties(pqarrow.WithAllocator(mem))))
				err = errors.Join(err, w.Write(record), w.Close())
			}
			record.Release()
			return errors.Join(err, claim.Close(ctx))
		})
	}
	require.NoError(t, jobs.Wait())
}
