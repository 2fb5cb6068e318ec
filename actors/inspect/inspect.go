// Package inspect shows where a device's memory is, in the tools that Go programs already use: pprof, OpenTelemetry and a
// browser. It costs nothing until it is asked. For stacks, spawn the device with actors.WithStacks.
package inspect

import (
	"context"
	"fmt"
	"strings"

	"github.com/allot/allot/actors"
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

// reportsOf asks each device for its report. Devices on different actor systems may have the same name, so a name that is taken
// gets "#" and the device's index added.
func reportsOf(ctx context.Context, devs []*actors.Device, detailed bool) ([]deviceReport, error) {
	reports, taken := make([]deviceReport, len(devs)), map[string]bool{}
	for i, dev := range devs {
		device, err := (*shell.Front)(dev).Backend()
		if err != nil {
			return nil, err
		}
		r, err := device.Report(ctx, detailed)
		if err != nil {
			return nil, err
		}
		if taken[r.Name] {
			r.Name = fmt.Sprintf("%s#%d", r.Name, i)
		}
		reports[i], taken[r.Name] = deviceReport{r, device.Config().Place}, true
	}
	return reports, nil
}

// text replaces the invalid UTF-8 in a user's string, such as a tag, because some of the formats refuse it.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
