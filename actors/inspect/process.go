package inspect

import (
	"slices"

	"github.com/allot/allot/internal/backend"
)

// processView is the budget of a process, which all its devices share.
type processView struct {
	Name          string   `json:"name"` // "local", or "of" and the name of its first device
	Devices       []string `json:"devices"`
	Total         int64    `json:"total"`
	Source        string   `json:"source"`
	Ceiling       int64    `json:"ceiling"`
	Mapped        int64    `json:"mapped"`
	Counted       int64    `json:"counted"`
	Promised      int64    `json:"promised"`
	Base          int64    `json:"base"`
	CollectorRoom int64    `json:"collectorRoom"`

	id string
}

// processesOf gives each process once, so that a sum over them counts nothing twice.
func processesOf(reports []deviceReport) []processView {
	views := []processView{}
	for _, r := range reports {
		p := r.Process
		if p.Total == 0 {
			continue
		}
		i := slices.IndexFunc(views, func(v processView) bool { return v.id == p.ID })
		if i < 0 {
			i = len(views)
			views = append(views, processView{
				id: p.ID, Name: processName(r), Total: p.Total, Source: clip(p.Source), Ceiling: p.Ceiling,
				Mapped: p.Mapped, Counted: p.Counted, Promised: p.Promised, Base: p.Base, CollectorRoom: p.Room,
			})
		}
		views[i].Devices = append(views[i].Devices, clip(r.Name))
	}
	return views
}

// processName does not use the ID, which would begin new series of metrics at each restart.
func processName(r deviceReport) string {
	if r.Process.ID == backend.ThisProcess() {
		return "local"
	}
	return "of " + clip(r.Name)
}
