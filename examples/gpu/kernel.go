//go:build linux

package main

import (
	_ "embed"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

//go:embed scale.ptx
var ptx string

// kernel is your own binding to the driver: allot launches nothing. Its methods need the context bound, as it is in
// Stream.Run.
type kernel struct {
	library, module, function uintptr
}

//go:uintptrescapes
func (k *kernel) call(name string, args ...uintptr) error {
	symbol, err := purego.Dlsym(k.library, name)
	if err != nil {
		return err
	}
	if result, _, _ := purego.SyscallN(symbol, args...); int32(result) != 0 {
		return fmt.Errorf("%s: error %d", name, int32(result))
	}
	return nil
}

func (k *kernel) load(library string) (err error) {
	k.library, err = purego.Dlopen(library, purego.RTLD_NOW)
	if err != nil {
		return err
	}
	text, name := []byte(ptx+"\x00"), []byte("scale\x00")
	if err := k.call("cuModuleLoadData", uintptr(unsafe.Pointer(&k.module)), uintptr(unsafe.Pointer(&text[0]))); err != nil {
		return err
	}
	return k.call("cuModuleGetFunction", uintptr(unsafe.Pointer(&k.function)), k.module, uintptr(unsafe.Pointer(&name[0])))
}

func (k *kernel) launch(stream, values uintptr, count, factor uint32) error {
	const threads = 256
	blocks := uintptr(count+threads-1) / threads
	args := [...]unsafe.Pointer{unsafe.Pointer(&values), unsafe.Pointer(&count), unsafe.Pointer(&factor)}
	return k.call("cuLaunchKernel", k.function, blocks, 1, 1, threads, 1, 1, 0, stream, uintptr(unsafe.Pointer(&args)), 0)
}

func (k *kernel) unload(uintptr) error { return k.call("cuModuleUnload", k.module) }
