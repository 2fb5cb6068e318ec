// Package cudatest gives tests a CUDA driver: a fake one, built from C, or the machine's own.
package cudatest

import (
	"cmp"
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
)

var (
	//go:embed testdata/fakecuda.c
	fakeSource string
	//go:embed testdata/hold.ptx
	holdSource string
)

// Driver is a driver library, for calls that go around package cuda.
type Driver struct {
	// Path is for cuda.WithLibrary.
	Path    string
	t       testing.TB
	library uintptr
}

// compiler builds for the platform of the tests, which may be an emulated one.
var compiler = cmp.Or(os.Getenv("CC"), "cc")

var buildFake = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "fakecuda")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "fake.so")
	compile := exec.Command(compiler, "-shared", "-fPIC", "-O1", "-pthread", "-o", path, "-x", "c", "-")
	compile.Stdin = strings.NewReader(fakeSource)
	if out, err := compile.CombinedOutput(); err != nil {
		return nil, errors.Join(err, errors.New(string(out)))
	}
	return os.ReadFile(path)
})

// Fake loads a fresh fake driver with two cards of 1 GiB. When the test ends, it fails the test if a rule was broken or
// anything is left in the driver.
func Fake(t testing.TB) *Driver {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the fake CUDA driver is for Linux")
	}
	if _, err := exec.LookPath(compiler); err != nil {
		t.Skip("there is no C compiler to build the fake CUDA driver")
	}
	code, err := buildFake()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "libcuda.so.1") // a file of its own has a state of its own
	require.NoError(t, os.WriteFile(path, code, 0o700))
	d := load(t, path)
	t.Cleanup(func() { d.RequireClean() })
	return d
}

// Card loads the machine's driver, or skips the test.
func Card(t testing.TB) *Driver {
	t.Helper()
	device, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrUnavailable) {
		t.Skipf("this needs a GPU: %v", err)
	}
	require.NoError(t, err)
	require.NoError(t, device.Close())
	return load(t, systemLibrary)
}

func load(t testing.TB, path string) *Driver {
	library, err := openLibrary(path)
	require.NoError(t, err)
	return &Driver{path, t, library}
}

// Open is cuda.Open on this driver.
func (d *Driver) Open(index int) devices.Device {
	device, err := cuda.Open(index, cuda.WithLibrary(d.Path))
	require.NoError(d.t, err)
	return device
}

// Pinned is cuda.Pinned on this driver.
func (d *Driver) Pinned() devices.Device {
	device, err := cuda.Pinned(0, cuda.WithLibrary(d.Path))
	require.NoError(d.t, err)
	return device
}

// Symbol finds a function, for purego.SyscallN.
func (d *Driver) Symbol(name string) uintptr {
	symbol, err := findSymbol(d.library, name)
	require.NoError(d.t, err)
	return symbol
}

// Call calls a function of the driver, or one of the fake's controls, and gives the low half of its result.
//
//go:uintptrescapes
func (d *Driver) Call(name string, args ...uintptr) int {
	result, _, _ := purego.SyscallN(d.Symbol(name), args...)
	return int(int32(result))
}

// Must is Call for a driver call that has to succeed.
//
//go:uintptrescapes
func (d *Driver) Must(name string, args ...uintptr) {
	d.t.Helper()
	require.Zero(d.t, d.Call(name, args...), name)
}

// Always is a number of times for Answer.
const Always = -1

// Answer has a function of the fake give code so many times, once it has been called after times more. "" is every function.
func (d *Driver) Answer(function string, code, after, times int) {
	d.t.Helper()
	d.Must("fakeAnswer", uintptr(unsafe.Pointer(unsafe.StringData(function+"\x00"))), uintptr(code), uintptr(after), uintptr(times))
}

// Refuse has the fake's functions give code until Heal.
func (d *Driver) Refuse(code int, functions ...string) {
	d.t.Helper()
	for _, function := range functions {
		d.Answer(function, code, 0, Always)
	}
}

// Heal undoes every Answer and Refuse.
func (d *Driver) Heal() { d.Call("fakeHeal") }

// RequireClean fails the test if a rule of the fake was broken, or anything is left in it.
func (d *Driver) RequireClean(msgAndArgs ...any) {
	d.t.Helper()
	var text [200]byte
	length := d.Call("fakeViolation", uintptr(unsafe.Pointer(&text)))
	require.Empty(d.t, string(text[:length]), msgAndArgs...)
	require.Zero(d.t, d.Call("fakeLive"), msgAndArgs...)
}

// LaunchHold enqueues a kernel that runs until the 32-bit word at flag, in pinned memory, is not 0. A null flag is an
// illegal address. It needs the context bound, and gives the module to unload.
func (d *Driver) LaunchHold(stream, flag uintptr) (module uintptr) {
	var kernel uintptr
	d.Must("cuModuleLoadData", uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(unsafe.StringData(holdSource+"\x00"))))
	d.Must("cuModuleGetFunction", uintptr(unsafe.Pointer(&kernel)), module, uintptr(unsafe.Pointer(unsafe.StringData("hold\x00"))))
	arguments := [...]*uintptr{&flag}
	d.Must("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, uintptr(unsafe.Pointer(&arguments)), 0)
	return module
}
