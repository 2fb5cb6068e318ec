package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func files(t *testing.T, size int) (data []byte, in, out string) {
	data = make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[:size/2]) // half does not compress, and half does
	in, out = filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out.gz")
	require.NoError(t, os.WriteFile(in, data, 0o600))
	return data, in, out
}

func TestStandardLibraryReadsBackTheInput(t *testing.T) {
	for _, size := range []int{0, 1, chunkSize, 7*chunkSize + 3} {
		for _, budget := range []string{"1MiB", "16MiB"} {
			want, in, out := files(t, size)
			var bar strings.Builder
			require.NoError(t, run(t.Context(), []string{"-budget", budget, "-workers", "3", in, out}, &bar))
			require.Equal(t, size > 0, strings.Contains(bar.String(), "100%"))

			packed, err := os.ReadFile(out)
			require.NoError(t, err)
			unzipper, err := gzip.NewReader(bytes.NewReader(packed))
			require.NoError(t, err)
			got, err := io.ReadAll(unzipper)
			require.NoError(t, err)
			require.True(t, bytes.Equal(want, got))
		}
	}
}

type interrupter context.CancelFunc

func (interrupt interrupter) Write(p []byte) (int, error) {
	interrupt()
	return len(p), nil
}

func TestInterruptLeavesNoOutput(t *testing.T) {
	_, in, out := files(t, 9*chunkSize)
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, run(ctx, []string{in, out}, interrupter(cancel)), context.Canceled)
	require.NoFileExists(t, out)
}

func TestErrorsNameTheCauseAndLoseNothing(t *testing.T) {
	broken := errors.New("broken disk")
	require.ErrorIs(t, compress(t.Context(), io.Discard, iotest.ErrReader(broken), 4<<20, 2, func(int) {}), broken)

	_, in, out := files(t, 10)
	require.ErrorContains(t, run(t.Context(), []string{"-budget", "5kB", in, out}, io.Discard), "at least 1.0 MiB")
	require.ErrorIs(t, run(t.Context(), []string{in, in}, io.Discard), os.ErrExist)
	require.FileExists(t, in)
}

func TestInterruptEndsTheReadOfAnIdlePipe(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the pipe is opened through /proc")
	}
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	defer w.Close()
	go func() { _, _ = w.Write(make([]byte, chunkSize+1)) }()
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	args := []string{fmt.Sprint("/proc/self/fd/", r.Fd()), filepath.Join(dir, "out.gz")}
	require.ErrorIs(t, run(ctx, args, interrupter(cancel)), context.Canceled)
	left, _ := os.ReadDir(dir)
	require.Empty(t, left)
}
