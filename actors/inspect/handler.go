package inspect

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot/actors"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"size":    func(n int64) string { return humanize.IBytes(uint64(n)) },
	"percent": func(part, whole int64) float64 { return float64(int(1e4*float64(part)/float64(max(whole, 1)))) / 100 },
	"seconds": func(s float64) string { return fmt.Sprintf("%.3f s", s) },
	"sum":     func(a, b int64) int64 { return a + b },
	"times":   func(a int64, b int) int64 { return a * int64(b) },
}).Parse(pageSource))

// Handler serves one page about the devices, under any path. With ?format=json it gives the same figures as JSON, and
// with ?format=pprof the profile of WriteProfile for all of them. The page needs no script and no other asset.
//
// It shows tags and stacks to whoever asks, so mount it where you would mount net/http/pprof. Each request reads all of a
// device's handles, a few thousand at a time, so that the device serves others in between. A device's figures include its shares,
// so to pass both shows those buffers twice.
//
// A device that gives no report, such as one whose link is lost or has been silent for 2 s, is listed with its error. If none
// gives one, or a device is nil or zero, the status is 503.
func Handler(devs ...*actors.Device) http.Handler {
	devs = slices.Clone(devs)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		format, known := formats[r.URL.Query().Get("format")]
		if !known {
			http.Error(w, "allot: format must be json or pprof, or absent for the page", http.StatusBadRequest)
			return
		}
		var body bytes.Buffer
		if err := writeReports(r.Context(), &body, format.write, devs); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", format.contentType)
		_, _ = body.WriteTo(w) // fails only if the client has gone
	})
}

// A writer puts reports into one format.
type writer func(*bytes.Buffer, []deviceReport, []lostDevice) error

func writeReports(ctx context.Context, body *bytes.Buffer, write writer, devs []*actors.Device) error {
	if err := checkDevices(devs); err != nil {
		return err
	}
	reports, lost := reportsOf(ctx, devs, true)
	if len(reports) == 0 && len(lost) > 0 {
		return lost[0].err
	}
	return write(body, reports, lost)
}

// formats has the answer for each value of the query parameter format.
var formats = map[string]struct {
	contentType string
	write       writer
}{
	"": {"text/html; charset=utf-8", func(w *bytes.Buffer, reports []deviceReport, lost []lostDevice) error {
		return page.Execute(w, pageOf(reports, lost))
	}},
	"json": {"application/json", func(w *bytes.Buffer, reports []deviceReport, lost []lostDevice) error {
		return json.NewEncoder(w).Encode(pageOf(reports, lost))
	}},
	"pprof": {"application/octet-stream", func(w *bytes.Buffer, reports []deviceReport, lost []lostDevice) error {
		return profileOf(reports, lost).Write(w)
	}},
}

type pageView struct {
	Devices     []deviceView      `json:"devices"`
	Processes   []processView     `json:"processes"`
	Unreachable []unreachableView `json:"unreachable"`
}

// unreachableView is apart from the other devices, so that nobody takes its missing figures for zeros.
type unreachableView struct {
	Name  string `json:"name"`
	Place string `json:"place"`
	Error string `json:"error"`
}

func pageOf(reports []deviceReport, lost []lostDevice) pageView {
	views := make([]deviceView, len(reports))
	for i, r := range reports {
		views[i] = viewOf(r)
	}
	unreachable := make([]unreachableView, len(lost))
	for i, device := range lost {
		unreachable[i] = unreachableView{clip(device.name), clip(device.place.String()), clipTo(mostReasonRunes, device.err.Error())}
	}
	return pageView{views, processesOf(reports), unreachable}
}
