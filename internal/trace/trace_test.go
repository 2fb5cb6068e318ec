package trace

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"

	pickle "github.com/kisielk/og-rek"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const (
	header = "Thread,Time,Action,Pointer,Size,Stream\n"
	log    = header + `1,00:00:00.1,free,0x99,5,0x0
1,00:00:00.2,allocate,0x10,100,0x0
1,00:00:00.3,allocate failure,(nil),900,0x0
1,00:00:00.4,allocate,0x20,7,0x0
1,00:00:00.5,free,0x10,100,0x0
1,00:00:00.6,allocate,0x10,30,0x0
1,00:00:00.7,allocate,(nil),0,0x0
`
	logEvents = "skip +0:100 skip +1:7 -0:100 +0:30 skip"
)

func summary(text string) (string, error) {
	var parts []string
	for e, err := range Events(strings.NewReader(text)) {
		if err != nil {
			return "", err
		}
		parts = append(parts, map[Action]string{
			Allocate: fmt.Sprintf("+%d:%d", e.Slot, e.Size), Free: fmt.Sprintf("-%d:%d", e.Slot, e.Size), Skip: "skip",
		}[e.Action])
	}
	return strings.Join(parts, " "), nil
}

func gzipped(t *testing.T, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.String()
}

func TestSavedFormsOfALogGiveTheSameEvents(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"plain":                      log,
		"gzipped":                    gzipped(t, log),
		"Windows":                    "\uFEFF" + strings.ReplaceAll(log, "\n", "\r\n"),
		"UTF-16":                     utf16,
		"a comment with the columns": "# columns: " + header + log,
		"NumPy":                      "# " + log,
		"Macintosh":                  strings.ReplaceAll(log, "\n", "\r"),
		"floats":                     strings.NewReplacer(",100,", ",1e+02,", ",7,", ",7.0,", ",30,", ",3.000000E+01,").Replace(log),
		"semicolons":                 "sep=;\n" + strings.ReplaceAll(log, ",", ";"),
		"tabs":                       strings.ReplaceAll(strings.ReplaceAll(log, "\n1,", "\n,"), ",", "\t"),
		"titles":                     "A \"title, with Size\n# a comment\n\n" + log,
		"deallocate":                 strings.ReplaceAll(log, "free", "deallocate"),
		"capitals":                   strings.ToUpper(log),
		"spaces":                     strings.ReplaceAll(log, ",", " , "),
		"empty rows":                 strings.ReplaceAll(log, "\n", "\n,,,,,\n\n"),
		"empty columns":              strings.ReplaceAll(log, "\n", ",,\n"),
		"new column":                 "Note," + strings.ReplaceAll(strings.TrimSpace(log), "\n", "\n\"a, b\","),
	} {
		got, err := summary(text)
		require.NoError(t, err, name)
		require.Equal(t, logEvents, got, name)
	}
}

func TestLifetimesFreeBeforeTheyAllocate(t *testing.T) {
	got, err := summary("size,upper,lower,id\n30,9,4,c\n10,4,0,a\n20,5,0,b\n8,3,3,d\n")
	require.NoError(t, err)
	require.Equal(t, "skip +0:10 +1:20 -0:10 +0:30 -1:20 -0:30", got)
}

func TestGapsAndTheOlderColumns(t *testing.T) {
	for text, want := range map[string]string{
		"id,lower,upper,size,gaps\na,0,20,5,15-17 4-12\nb,5,11,4,": "+0:5 -0:5 +0:4 -0:4 +0:5 -0:5 +0:5 -0:5",
		"buffer,begin,end,size\na,0,4,1\nb,4,4,2":                  "+0:1 +1:2 -0:1 -1:2",
	} {
		got, err := summary(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

type dict = map[any]any

func snapshotOfTwoCards(t testing.TB) string {
	event := func(action string, addr, size int) dict { return dict{"action": action, "addr": addr, "size": size} }
	var out strings.Builder
	require.NoError(t, pickle.NewEncoderWithConfig(&out, &pickle.EncoderConfig{Protocol: 4}).Encode(dict{
		"device_traces": []any{[]any{event("alloc", 1, 1)}, []any{
			event("segment_alloc", 1000, 500), event("free_requested", 1000, 7), event("alloc", 1200, 20), event("free_completed", 1000, 7),
		}},
		"segments": []any{dict{"device": 1, "address": 1000, "blocks": []any{
			dict{"state": "inactive", "size": 100}, dict{"state": "active_allocated", "size": 100, "requested_size": 90}, dict{"state": "active_allocated", "size": 100},
		}}},
	}))
	return out.String()
}

func TestASnapshotBeginsWithWhatWasLiveBeforeIt(t *testing.T) {
	got, err := summary(gzipped(t, snapshotOfTwoCards(t)))
	require.NoError(t, err)
	require.Equal(t, "+0:7 +1:90 +2:20 -0:7", got)
	cards := Cards{Chosen: 0}
	for e, err := range EventsOf(strings.NewReader(snapshotOfTwoCards(t)), &cards) {
		require.NoError(t, err)
		require.Equal(t, 1, e.Size)
	}
	require.Equal(t, []int{0, 1}, cards.InUse)
}

func TestBadInputNamesItsLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                          "empty",
		strings.ReplaceAll(log, ",", "|"):           "no row names the columns",
		"lower,upper,size,gaps\n0,9,1,4-5@0:1":      "line 2: the gap \"4-5@0:1\" has a window",
		"lower,upper,size,gaps\n0,9,1,4-Dec":        "line 2: a gap is",
		"lower,upper,size,gaps\n0,9,1,4-12":         "does not lie in",
		"lower,upper,size,alignment\n0,9,1,48":      "powers of two",
		"\x80\x04}":                                 "cut short",
		"\x80\x04}.":                                "no allocations",
		"lower,upper,size\r\n\r\n0,1,5.000":         `line 3: size is "5.000"`,
		"lower,upper,size\r0,1,1.25e+01":            `line 2: size is "1.25e+01"`,
		"id,lower,upper,size\n0,1,2,3\nTotal,1,2,3": `line 3: id is "Total"`,
		"My trace\n" + log + "1,0,grow,0x20,1,0":    `line 10: Action is "grow"`,
		"lower,upper,size,gaps,Gaps":                "two columns are named gaps",
		"Size," + log:                               "once each",
		log + "1,0,allocate,0x30,1.23457E+11,0":     `line 9: Size is "1.23457E+11"`,
		log + "1,0,allocate,0x30,1,024,0":           "line 9: 7 cells",
		log + "1,0,allocate,0x30,10":                "line 9: 5 cells",
		log + "1,0,allocate,0x30,-1,0":              "line 9: Size is negative",
		log + "1,0,allocate,zz,1,0":                 `line 9: Pointer is "zz"`,
		log + "1,0,allocate,(nil),1,0":              "line 9: 1 bytes are allocated at a null pointer",
		log + "1,0,allocate,0x20,1,0":               "line 9: 0x20 is allocated again, and was not freed since line 5",
		log + "1,0,grow,0x20,1,0":                   `line 9: Action is "grow"`,
		log + `1,0,"free,0x20,1,0`:                  "line 9",
		log + strings.Repeat("x", 2<<20):            "after line 8: a row is longer",
		gzipped(t, log)[:60]:                        "cut short",
		"id,lower,upper,size\n0,5,4,1":              "line 2: lower, 5, is above upper, 4",
		"id,lower,upper,size\n\n0,1.5,4,1":          `line 3: lower is "1.5"`,
	} {
		_, err := summary(text)
		require.ErrorContains(t, err, want)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add(log, 3)
	f.Add(snapshotOfTwoCards(f), 9)
	f.Add("x\nstart;end;size;gaps;alignment\n0;9;1;2-3 5-6;8\n", 9)
	f.Add("id,lower,upper,size\n0,0,4,1\n1,2,2,1\n2,4,9,8\n", 1)
	f.Fuzz(func(t *testing.T, text string, stopAfter int) {
		live := map[int]int{}
		for e, err := range Events(strings.NewReader(text)) {
			if stopAfter--; err != nil || stopAfter == 0 {
				break
			}
			switch e.Action {
			case Allocate:
				require.True(t, e.Size > 0 && live[e.Slot] == 0)
				live[e.Slot] = e.Size
			case Free:
				require.Equal(t, live[e.Slot], e.Size)
				delete(live, e.Slot)
			default:
			}
		}
	})
}
