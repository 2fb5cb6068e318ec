package inspect

import (
	"bytes"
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
// device's handles, a few thousand at a time, so that the device serves others in between. A nil or zero device gives status 503.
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
		reports, err := reportsOf(r.Context(), devs, true)
		if err == nil {
			err = format.write(&body, reports)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", format.contentType)
		_, _ = body.WriteTo(w) // fails only if the client has gone
	})
}

// formats has the answer for each value of the query parameter format.
var formats = map[string]struct {
	contentType string
	write       func(*bytes.Buffer, []deviceReport) error
}{
	"": {"text/html; charset=utf-8", func(w *bytes.Buffer, reports []deviceReport) error {
		return page.Execute(w, pageOf(reports))
	}},
	"json": {"application/json", func(w *bytes.Buffer, reports []deviceReport) error {
		return json.NewEncoder(w).Encode(pageOf(reports))
	}},
	"pprof": {"application/octet-stream", func(w *bytes.Buffer, reports []deviceReport) error {
		return profileOf(reports).Write(w)
	}},
}

type pageView struct {
	Devices   []deviceView  `json:"devices"`
	Processes []processView `json:"processes"`
}

func pageOf(reports []deviceReport) pageView {
	views := make([]deviceView, len(reports))
	for i, r := range reports {
		views[i] = viewOf(r)
	}
	return pageView{views, processesOf(reports)}
}
