// Package inspect shows where a device's memory is, in the tools that Go programs already use: pprof, OpenTelemetry and a
// browser. It costs nothing until it is asked. For stacks, spawn the device with actors.WithStacks.
package inspect

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/internal/link"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/shell"
)

type deviceReport struct {
	backend.Report
	place core.Place
}

func checkDevices(devs []*actors.Device) error {
	for i, dev := range devs {
		if dev.System() == nil {
			return fmt.Errorf("%w: device %d is nil or zero", core.ErrInvalid, i)
		}
	}
	return nil
}

// A lostDevice is one that gave no report.
type lostDevice struct {
	name  string
	place core.Place
	err   error
}

// A connected device has this long to show that its link works, which may be silent for a long time before it counts as lost.
const linkPatience = 2 * time.Second

// reportsOf asks all the devices at once for their reports, so that one that fails or stalls keeps no other from being shown. Devices
// on different actor systems may have the same name, so a name that is taken gets "#" and the device's index added.
func reportsOf(ctx context.Context, devs []*actors.Device, detailed bool) (reports []deviceReport, lost []lostDevice) {
	all, errs := make([]deviceReport, len(devs)), make([]error, len(devs))
	var asking sync.WaitGroup
	for i, dev := range devs {
		asking.Go(func() { all[i], errs[i] = reportUnlessSilent(ctx, dev, detailed) })
	}
	asking.Wait()
	taken := map[string]bool{}
	for i, r := range all {
		r.Name = cmp.Or(r.Name, devs[i].PID().GetId())
		if taken[r.Name] {
			r.Name = fmt.Sprintf("%s#%d", r.Name, i)
		}
		taken[r.Name] = true
		if errs[i] != nil {
			lost = append(lost, lostDevice{r.Name, r.place, errs[i]})
		} else {
			reports = append(reports, r)
		}
	}
	return reports, lost
}

// reportUnlessSilent puts no bound on a detailed report once the link has answered, because that may list millions of buffers.
func reportUnlessSilent(ctx context.Context, dev *actors.Device, detailed bool) (deviceReport, error) {
	if !isConnected(dev) {
		return reportOf(ctx, dev, detailed)
	}
	patience := linkPatience
	if deadline, has := ctx.Deadline(); has {
		patience = min(patience, time.Until(deadline)/2) // the caller needs time to use the other reports
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r, err := reportOf(brief, dev, false)
	if err != nil || !detailed {
		return r, err
	}
	return reportOf(ctx, dev, true)
}

func isConnected(dev *actors.Device) bool {
	device, _ := (*shell.Front)(dev).Backend() // reportOf gives the error
	_, isLink := device.(*link.Link)
	return isLink
}

func reportOf(ctx context.Context, dev *actors.Device, detailed bool) (deviceReport, error) {
	device, err := (*shell.Front)(dev).Backend()
	if err != nil {
		return deviceReport{}, err
	}
	r, err := device.Report(ctx, detailed)
	return deviceReport{r, device.Config().Place}, err
}

// text replaces the invalid UTF-8 in a user's string, such as a tag, because some of the formats refuse it.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
