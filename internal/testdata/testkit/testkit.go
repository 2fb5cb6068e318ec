// Package testkit has the helpers that the tests of several packages share. It imports the packages that it helps to test,
// so it lies under testdata, where it is no part of the library or of its order of imports.
package testkit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30

	// Only a failing test waits this long.
	Patience = 30 * time.Second
)

var (
	Background  = context.Background()
	Forever     = durationpb.New(-1)
	ErrInjected = errors.New("injected failure")
)

// checked holds the results of a call until a test is there to fail.
type checked[T any] struct {
	value T
	err   error
}

func Must[T any](value T, err error) checked[T] { return checked[T]{value, err} }

func (c checked[T]) In(t testing.TB) T {
	t.Helper()
	require.NoError(t, c.err)
	return c.value
}

func ErrorOf[T any](_ T, err error) error { return err }

func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "never happened: %s", what)
	}
}

func Receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatal("nothing came")
	}
	return value
}

func IsDone[T any](c <-chan T) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func Async(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}

func Ended() context.Context {
	ctx, cancel := context.WithCancel(Background)
	cancel()
	return ctx
}

// Expiring gives a context whose deadline passes when the test says so.
func Expiring() (ctx context.Context, expire func()) {
	ctx, expire = context.WithCancel(Background)
	return expiring{ctx}, expire
}

type expiring struct{ context.Context }

func (e expiring) Err() error {
	if e.Context.Err() == nil {
		return nil
	}
	return context.DeadlineExceeded
}

func Pattern(seed uint64, size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(p)
	return p
}

func ResidentBytes(t testing.TB) int {
	if runtime.GOOS != "linux" { // Wine has a /proc/self too, which is another process's
		t.Skip("resident memory is read from Linux's /proc")
	}
	text := Must(os.ReadFile("/proc/self/statm")).In(t)
	return Must(strconv.Atoi(strings.Fields(string(text))[1])).In(t) * os.Getpagesize()
}

func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Here gives the caller's file and line, as a stack shows them.
func Here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d\n", file, line)
}

// RecordingTest stands in for a test that is meant to fail.
type RecordingTest struct {
	testing.TB
	cleanups []func()
	failures string
}

func (r *RecordingTest) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }
func (r *RecordingTest) Errorf(format string, args ...any) {
	r.failures += fmt.Sprintf(format, args...) + "\n"
}

func (r *RecordingTest) Finish() string {
	for _, cleanup := range r.cleanups {
		cleanup()
	}
	return r.failures
}

// ByteAt does what C code would with an address.
func ByteAt(addr uintptr) *byte { return *(**byte)(unsafe.Pointer(&addr)) }

// RaceDetector reports whether the tests were built with -race.
func RaceDetector() bool {
	build, _ := debug.ReadBuildInfo()
	return slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// RequireNoHeapAllocation runs a cycle many times. With the race detector it only runs it: sync.Pool then drops a quarter
// of what it is given, at random, and each lost record or hint is made anew.
func RequireNoHeapAllocation(t *testing.T, cycle func()) {
	t.Helper()
	allocations := testing.AllocsPerRun(100, cycle)
	if !RaceDetector() {
		require.Zero(t, allocations)
	}
}
