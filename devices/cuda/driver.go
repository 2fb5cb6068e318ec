package cuda

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// A function is the exact symbol of a driver call. The suffixes matter both ways: bare cuMemAlloc is a 32-bit relic, and
// some _v2 calls take other arguments than we pass.
type function string

const (
	cuInit                    function = "cuInit"
	cuGetErrorName            function = "cuGetErrorName"
	cuDeviceGet               function = "cuDeviceGet"
	cuDeviceGetAttribute      function = "cuDeviceGetAttribute"
	cuDeviceTotalMem          function = "cuDeviceTotalMem_v2"
	cuDevicePrimaryCtxRetain  function = "cuDevicePrimaryCtxRetain"
	cuDevicePrimaryCtxRelease function = "cuDevicePrimaryCtxRelease_v2"
	cuCtxPushCurrent          function = "cuCtxPushCurrent_v2"
	cuCtxPopCurrent           function = "cuCtxPopCurrent_v2"

	cuThreadExchangeStreamCaptureMode function = "cuThreadExchangeStreamCaptureMode"

	cuMemGetInfo   function = "cuMemGetInfo_v2"
	cuMemAlloc     function = "cuMemAlloc_v2"
	cuMemFree      function = "cuMemFree_v2"
	cuMemHostAlloc function = "cuMemHostAlloc"
	cuMemFreeHost  function = "cuMemFreeHost"

	cuMemGetAllocationGranularity function = "cuMemGetAllocationGranularity"
	cuMemAddressReserve           function = "cuMemAddressReserve"
	cuMemAddressFree              function = "cuMemAddressFree"
	cuMemCreate                   function = "cuMemCreate"
	cuMemRelease                  function = "cuMemRelease"
	cuMemMap                      function = "cuMemMap"
	cuMemUnmap                    function = "cuMemUnmap"
	cuMemSetAccess                function = "cuMemSetAccess"

	cuMemcpyHtoDAsync function = "cuMemcpyHtoDAsync_v2"
	cuMemcpyDtoHAsync function = "cuMemcpyDtoHAsync_v2"
	cuMemcpyDtoDAsync function = "cuMemcpyDtoDAsync_v2"
	cuMemsetD8Async   function = "cuMemsetD8Async"

	cuStreamCreate      function = "cuStreamCreate"
	cuStreamDestroy     function = "cuStreamDestroy_v2"
	cuStreamSynchronize function = "cuStreamSynchronize"
	cuStreamWaitEvent   function = "cuStreamWaitEvent"
	cuStreamGetCtx      function = "cuStreamGetCtx"
	cuStreamIsCapturing function = "cuStreamIsCapturing"
	cuEventCreate       function = "cuEventCreate"
	cuEventDestroy      function = "cuEventDestroy_v2"
	cuEventRecord       function = "cuEventRecord"
	cuEventQuery        function = "cuEventQuery"
	cuEventSynchronize  function = "cuEventSynchronize"
)

var functions = []function{
	cuInit, cuGetErrorName, cuDeviceGet, cuDeviceGetAttribute, cuDeviceTotalMem, cuDevicePrimaryCtxRetain,
	cuDevicePrimaryCtxRelease, cuCtxPushCurrent, cuCtxPopCurrent, cuThreadExchangeStreamCaptureMode,
	cuMemGetInfo, cuMemAlloc, cuMemFree, cuMemHostAlloc, cuMemFreeHost,
	cuMemGetAllocationGranularity, cuMemAddressReserve, cuMemAddressFree, cuMemCreate, cuMemRelease, cuMemMap, cuMemUnmap,
	cuMemSetAccess, cuMemcpyHtoDAsync, cuMemcpyDtoHAsync, cuMemcpyDtoDAsync, cuMemsetD8Async,
	cuStreamCreate, cuStreamDestroy, cuStreamSynchronize, cuStreamWaitEvent, cuStreamGetCtx, cuStreamIsCapturing,
	cuEventCreate, cuEventDestroy, cuEventRecord, cuEventQuery, cuEventSynchronize,
}

// A driver is a loaded library. It is never unloaded: its threads outlive any use of ours.
type driver struct {
	library uintptr
	symbols map[function]uintptr
}

func loadDriver(path string) (*driver, error) {
	library, err := openLibrary(path)
	if err != nil {
		return nil, fmt.Errorf("%w: no driver: %w", ErrUnavailable, err)
	}
	d := &driver{library: library, symbols: map[function]uintptr{}}
	for _, fn := range functions {
		d.symbols[fn], _ = findSymbol(library, string(fn)) // an old driver lacks some, and fails only if they are used
	}
	return d, nil
}

//go:uintptrescapes
func (d *driver) invoke(fn function, args ...uintptr) result {
	if d.symbols[fn] == 0 {
		return notFound
	}
	word, _, _ := purego.SyscallN(d.symbols[fn], args...)
	return result(int32(word)) // the upper half is whatever was in the register
}
