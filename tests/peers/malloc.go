package main

/*
#cgo LDFLAGS: -ldl
#cgo nocallback take
#cgo nocallback give
#cgo noescape give
#include <dlfcn.h>
#include <stdlib.h>

static void *find(const char *library, const char *name) {
	void *loaded = dlopen(library, RTLD_NOW | RTLD_LOCAL);
	return loaded ? dlsym(loaded, name) : NULL;
}
static void *take(void *function, size_t size) { return ((void *(*)(size_t))function)(size); }
static void give(void *function, void *p) { ((void (*)(void *))function)(p); }
*/
import "C"

import (
	"testing"
	"unsafe"
)

func findC(library, name string) unsafe.Pointer {
	cLibrary, cName := C.CString(library), C.CString(name)
	defer C.free(unsafe.Pointer(cLibrary))
	defer C.free(unsafe.Pointer(cName))
	return C.find(cLibrary, cName)
}

// cAllocator calls a library's malloc and free through cgo, or skips if it is not installed.
func cAllocator(library string) func(*testing.B) replayer {
	return func(b *testing.B) replayer {
		malloc, free := findC(library, "malloc"), findC(library, "free")
		if malloc == nil || free == nil {
			b.Skipf("%s cannot be loaded", library)
		}
		return sliceReplayer(
			func(size int) []byte { return unsafe.Slice((*byte)(C.take(malloc, C.size_t(size))), size) },
			func(p []byte) { C.give(free, unsafe.Pointer(&p[0])) })
	}
}
