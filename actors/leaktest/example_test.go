package leaktest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// exampleTest stands for a test's *testing.T, and prints the first line of each failure.
type exampleTest struct {
	testing.TB
	end func()
}

func (*exampleTest) Helper()              {}
func (t *exampleTest) Cleanup(end func()) { t.end = end }
func (*exampleTest) Errorf(format string, args ...any) {
	first, _, _ := strings.Cut(fmt.Sprintf(format, args...), "\n")
	fmt.Println(first)
}

func ExampleDevice() {
	t := new(exampleTest)
	dev := leaktest.Device(t, devices.Host())

	buffer := must(dev.TryAlloc(100, actors.Tagged("frame")))
	pixels := must(buffer.Bytes())
	_ = buffer.Free()
	pixels[42] = 1 // the bug

	t.end()
	// Output: leaktest: allot: invalid: host:0: write after Free, at offset 42 of a buffer of 100 bytes tagged "frame"
}
