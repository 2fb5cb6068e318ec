//go:build !windows

package cudatest

import "github.com/ebitengine/purego"

const systemLibrary = "libcuda.so.1"

var findSymbol = purego.Dlsym

func openLibrary(path string) (uintptr, error) { return purego.Dlopen(path, purego.RTLD_NOW) }
