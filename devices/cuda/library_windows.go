package cuda

import "golang.org/x/sys/windows"

const defaultLibrary = "nvcuda.dll"

func openLibrary(path string) (uintptr, error) {
	// Not the working directory, where anyone could have put a file of that name.
	library, err := windows.LoadLibraryEx(path, 0, windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	return uintptr(library), err
}

func findSymbol(library uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), name)
}

func cString(p *byte) string { return windows.BytePtrToString(p) }
