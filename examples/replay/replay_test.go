package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pickle "github.com/kisielk/og-rek"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/trace"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func output(args ...string) (string, error) {
	var out strings.Builder
	err := run(args, &out)
	return out.String(), err
}

func traceFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "trace.csv")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestBuiltInTraceReplaysCleanly(t *testing.T) {
	out, err := output("-verify")
	require.NoError(t, err)
	for _, want := range []string{`events +73098\n`, `peak live +\d+ bytes \(1.2 GiB\)`, `verify +ok`, `leak check +ok`} {
		require.Regexp(t, want, out)
	}
}

func TestSmallestLimitCompletesAndOnePageLessDoesNot(t *testing.T) {
	// 4 MiB is freed below a 2 MiB buffer, and 6 MiB cannot use the hole.
	file := traceFile(t, "id,lower,upper,size\n0,0,1,4194304\n1,0,3,2097152\n2,1,3,6291456\n")
	out, err := output(file, "-device", "sim", "-min-limit")
	require.NoError(t, err)
	require.Regexp(t, `smallest limit +8388608 bytes`, out)

	_, err = output("-device", "sim", "-limit", "6MiB", file)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	require.ErrorContains(t, err, "line 4")
}

func TestVerifyNoticesAnOverwrite(t *testing.T) {
	for _, offset := range []int64{0, 99} {
		r := replayer{dev: leaktest.Device(t, devices.Heap()), verify: true}
		require.NoError(t, r.allocate(trace.Event{Size: 100, Line: 7}))
		_, err := r.live[0].WriteAt([]byte{0xff}, offset)
		require.NoError(t, err)
		require.ErrorContains(t, r.free(0), "line 7 was overwritten")
	}
}

func TestASnapshotWithAPartOfItsTraceIsReplayedWithAWarning(t *testing.T) {
	type dict = map[string]any
	events := []dict{{"action": "segment_alloc", "addr": 512, "size": 512}, {"action": "alloc", "addr": 512, "size": 100}}
	segment := dict{"address": 512, "total_size": 512, "blocks": []dict{{"state": "active_allocated", "size": 512}}}
	for dropped := range 2 {
		var file strings.Builder
		encoder := pickle.NewEncoderWithConfig(&file, &pickle.EncoderConfig{Protocol: 4})
		require.NoError(t, encoder.Encode(dict{"device_traces": [][]dict{events[dropped:]}, "segments": []dict{segment}}))
		out, err := output("-min-limit", traceFile(t, file.String()))
		require.NoError(t, err)
		require.Regexp(t, `peak live +100 bytes`, out)
		require.Equal(t, dropped > 0, strings.Contains(out, "max_entries"), out)
	}
}

func TestBadArgumentsNameTheCause(t *testing.T) {
	for want, args := range map[string][]string{
		"no comma":           {"-limit", "1,5GiB"},
		"less than one page": {"-limit", "0"},
		"must be host":       {"-device", "tape"},
		"one file at a time": {"a", "b"},
		"missing.csv":        {"missing.csv"},
		"no allocation":      {traceFile(t, "id,lower,upper,size\n")},
	} {
		_, err := output(args...)
		require.ErrorContains(t, err, want)
	}
}

// The sample was written by version 1 of the log, and must never be changed.
func TestVersion1LogReplaysAndReportsItsGap(t *testing.T) {
	plot := filepath.Join(t.TempDir(), "plot.svg")
	out, err := output("-device", "sim", "-plot", plot, "testdata/log-v1.csv")
	require.NoError(t, err)
	for _, want := range []string{`events +7\n`, `skipped +1 `, `gaps +1, in which the log lost 2 events`, `peak live +3146728 bytes`} {
		require.Regexp(t, want, out)
	}
	text, err := os.ReadFile(plot)
	require.NoError(t, err)
	var svg struct {
		Paths []struct {
			Fill string `xml:"fill,attr"`
			D    string `xml:"d,attr"`
		} `xml:"path"`
	}
	require.NoError(t, xml.Unmarshal(text, &svg))
	require.Equal(t, 7, strings.Count(svg.Paths[1].D, "H"), "one step of live bytes for each event")
	require.Contains(t, svg.Paths[0].D, "V40.0", "reserved reaches the top")
}
