package trace

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pickle "github.com/kisielk/og-rek"
	"github.com/stretchr/testify/require"
)

// A run is the whole trace of a program on one card, and the segments that the program ends with.
type run struct{ events, segments []dict }

// runOf reads events such as "alloc 100 30" (action, address, size, and perhaps a stream). The run ends with one segment
// of 1000 bytes, which holds the live blocks, given as sizes by address.
func runOf(script string, live map[int]int) (r run) {
	for line := range strings.SplitSeq(script, ",") {
		var action string
		var addr, size, stream int
		_, _ = fmt.Sscan(line, &action, &addr, &size, &stream)
		r.events = append(r.events, dict{"action": action, "addr": addr, "size": size, "stream": stream})
	}
	var blocks []dict
	for addr, size := range live {
		blocks = append(blocks, dict{"address": addr, "size": size, "state": "active_allocated"})
	}
	r.segments = []dict{{"device": 1, "address": 1000, "total_size": 1000, "blocks": blocks}}
	return r
}

// recorded gives what is left of the run when skip_actions and then max_entries have dropped their events.
func (r run) recorded(skipped []string, dropped int) run {
	kept := slices.DeleteFunc(slices.Clone(r.events), func(e dict) bool { return slices.Contains(skipped, record(e).text("action")) })
	return run{kept[min(dropped, len(kept)):], r.segments}
}

// peak reads the run as card 1. Card 0 has a trace that would be refused, which must not matter.
func (r run) peak(t *testing.T) (peak int, warning string, err error) {
	var file strings.Builder
	other := runOf("free_completed 1 1, free_completed 1 1", nil)
	encoder := pickle.NewEncoderWithConfig(&file, &pickle.EncoderConfig{Protocol: 4})
	require.NoError(t, encoder.Encode(dict{"device_traces": [][]dict{other.events, r.events}, "segments": r.segments}))
	cards, live := Cards{Chosen: 1}, 0
	for e, err := range EventsOf(strings.NewReader(file.String()), &cards) {
		if err != nil {
			return 0, "", err
		}
		live += map[Action]int{Allocate: e.Size, Free: -e.Size}[e.Action]
		peak = max(peak, live)
	}
	return peak, cards.Warning, nil
}

// Its peak is 910, early on, in a segment that is given back. Then one address is used twice, and another once.
const program = `segment_alloc 1000 1000, alloc 1000 10,
	segment_alloc 5000 900, alloc 5000 900, free_requested 5000 900, free_completed 5000 900, segment_free 5000 900,
	alloc 1100 80, free_requested 1100 80, free_completed 1100 80, alloc 1200 70, free_requested 1200 70, free_completed 1200 70,
	alloc 1100 20, snapshot 0 30`

func TestAnyPartOfATraceGivesTheRightPeakOrItsCause(t *testing.T) {
	for _, names := range [][2]string{{"segment_alloc", "segment_free"}, {"segment_map", "segment_unmap"}} {
		whole := runOf(strings.NewReplacer("segment_alloc", names[0], "segment_free", names[1]).Replace(program), map[int]int{1000: 10, 1100: 20})
		actions := []string{"alloc", "free_requested", "free_completed", names[0], names[1], "snapshot"}
		for choice := range 1 << len(actions) {
			var skipped []string
			for bit, action := range actions {
				if choice>>bit&1 == 1 {
					skipped = append(skipped, action)
				}
			}
			skips := func(action string) bool { return slices.Contains(skipped, action) }
			isReadable := !skips("alloc") && (!skips("free_requested") || !skips("free_completed"))
			for dropped := range len(whole.events) + 1 {
				name := fmt.Sprintf("without %v and the oldest %d", skipped, dropped)
				peak, warning, err := whole.recorded(skipped, dropped).peak(t)
				switch {
				case err != nil:
					require.False(t, isReadable, "%s: %v", name, err)
					require.ErrorContains(t, err, "skip_actions", name)
				case dropped == 0 && isReadable:
					require.Equal(t, 910, peak, name)
					require.Equal(t, skips(names[0]) || skips(names[1]), warning != "", name)
				default:
					require.Regexp(t, "max_entries.*skip_actions", warning, name)
				}
			}
		}
	}
}

func TestALateRecordingCountsWhatWasLiveAndWhatWasBeingFreed(t *testing.T) {
	peak, warning, err := runOf("alloc 1300 5, free_completed 1100 80, alloc 1100 20", map[int]int{1000: 10, 1100: 20, 1300: 5}).peak(t)
	require.NoError(t, err)
	require.Equal(t, 95, peak)
	require.Contains(t, warning, "a part of the run")
}

func TestABlockThatStillWaitsForItsStreamIsNotFreed(t *testing.T) {
	peak, warning, err := runOf("segment_alloc 1000 1000, alloc 1000 10, free_requested 1000 10, alloc 1100 20 7", map[int]int{1000: 10, 1100: 20}).peak(t)
	require.NoError(t, err)
	require.Equal(t, 30, peak)
	require.Empty(t, warning)
}

func TestSeveralStreamsWithoutCompletionsGetAWarning(t *testing.T) {
	peak, warning, err := runOf("segment_alloc 1000 1000, alloc 1000 10, free_requested 1000 10, alloc 1100 20 7", map[int]int{1100: 20}).peak(t)
	require.NoError(t, err)
	require.Equal(t, 20, peak)
	require.Contains(t, warning, "skip_actions dropped free_completed")
}

func TestSkippedKindsThatTheSegmentsRevealAreRefused(t *testing.T) {
	whole := runOf("segment_alloc 1000 1000, alloc 1000 10, free_completed 1000 10, alloc 1100 20", map[int]int{1100: 20})
	for _, action := range []string{"alloc", "free_completed"} {
		_, _, err := whole.recorded([]string{action}, 0).peak(t)
		require.ErrorContains(t, err, "skip_actions", action)
	}
}
