//go:build !windows

package cuda

import (
	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const defaultLibrary = "libcuda.so.1"

func openLibrary(path string) (uintptr, error) {
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func findSymbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }

func cString(p *byte) string { return unix.BytePtrToString(p) }
