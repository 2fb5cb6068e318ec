package main

import (
	"bytes"
	"context"
	"fmt"
	"runtime/cgo"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
)

// The glue is these two callbacks, whose opaque pointer names the job's claim.

var zstdAlloc = purego.NewCallback(func(claim cgo.Handle, size int) uintptr {
	buffer, err := claim.Value().(*actors.Device).Alloc(context.Background(), size, actors.Tagged("zstd"))
	if err != nil {
		return 0 // zstd reports that it has no memory
	}
	return must(buffer.Addr())
})

var zstdFree = purego.NewCallback(func(claim cgo.Handle, addr uintptr) {
	if buffer, err := claim.Value().(*actors.Device).BufferAt(addr); err == nil {
		check(buffer.Free())
	}
})

// zstdMemory is ZSTD_customMem.
type zstdMemory struct{ alloc, free, opaque uintptr }

type zstd struct {
	create     func(zstdMemory) uintptr
	free       func(context uintptr)
	compress   func(context uintptr, to []byte, room int, from []byte, size, level int) int // is negative for an error
	decompress func(to []byte, room int, from []byte, size int) int
}

func loadZstd(t *testing.T) (z zstd) {
	library, err := purego.Dlopen("libzstd.so.1", purego.RTLD_NOW)
	if err != nil {
		t.Skipf("this needs Debian's libzstd1: %v", err)
	}
	purego.RegisterLibFunc(&z.create, library, "ZSTD_createCCtx_advanced")
	purego.RegisterLibFunc(&z.free, library, "ZSTD_freeCCtx")
	purego.RegisterLibFunc(&z.compress, library, "ZSTD_compressCCtx")
	purego.RegisterLibFunc(&z.decompress, library, "ZSTD_decompress")
	return z
}

func TestZstdCompressesInManyJobsUnderALimit(t *testing.T) {
	const limit, most, level = 32 << 20, 16 << 20, 9
	z, dev := loadZstd(t), leaktest.Device(t, devices.Host(), actors.WithLimit(limit))
	var text []byte
	for i := range 200_000 {
		text = fmt.Appendln(text, i*i)
	}
	var jobs errgroup.Group
	for range 24 {
		jobs.Go(func() error {
			claim := must(dev.Claim(most))
			defer claim.Close(t.Context())
			opaque := cgo.NewHandle(claim)
			defer opaque.Delete()
			compressor := z.create(zstdMemory{zstdAlloc, zstdFree, uintptr(opaque)})
			defer z.free(compressor)

			packed, unpacked := make([]byte, len(text)), make([]byte, len(text))
			size := z.compress(compressor, packed, len(packed), text, len(text), level)
			if size < 0 {
				return fmt.Errorf("zstd's error %d", -size)
			}
			if z.decompress(unpacked, len(unpacked), packed, size); !bytes.Equal(text, unpacked) {
				return fmt.Errorf("%d bytes do not decompress to the text", size)
			}
			return nil
		})
	}
	require.NoError(t, jobs.Wait())
	stats := must(dev.Stats(t.Context()))
	require.Greater(t, stats.PeakAllocated, int64(limit/4), "zstd did not use our memory")
	require.Zero(t, stats.Allocated)
}
