package inspect

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/google/pprof/profile"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
)

// WriteProfile writes the live buffers of a device and its pools as a profile for go tool pprof: inuse_space and
// inuse_objects by stack, with the labels tag, place, pool and count. It gives the error of ctx or of w, or core.ErrInvalid
// for a nil argument.
func WriteProfile(ctx context.Context, w io.Writer, dev *actors.Device) error {
	if ctx == nil || w == nil {
		return fmt.Errorf("%w: the context or the io.Writer is nil", core.ErrInvalid)
	}
	report, err := reportOf(ctx, dev, true)
	if err != nil {
		return err
	}
	return profileOf([]deviceReport{report}, nil).Write(w)
}

// A profileBuilder makes a profile in which each function and location appears once, as pprof refers to them by ID.
type profileBuilder struct {
	profile.Profile
	stacks    map[callstack.Stack][]*profile.Location
	locations map[runtime.Frame]*profile.Location
	functions map[string]*profile.Function
}

func profileOf(reports []deviceReport, lost []lostDevice) *profile.Profile {
	b := &profileBuilder{
		stacks:    map[callstack.Stack][]*profile.Location{},
		locations: map[runtime.Frame]*profile.Location{},
		functions: map[string]*profile.Function{},
	}
	b.SampleType = []*profile.ValueType{{Type: "inuse_objects", Unit: "count"}, {Type: "inuse_space", Unit: "bytes"}}
	b.PeriodType, b.Period, b.TimeNanos = &profile.ValueType{Type: "space", Unit: "bytes"}, 1, time.Now().UnixNano()
	// The mapping says that the frames are named already, so pprof does not look for a binary to name them.
	b.Mapping = []*profile.Mapping{{ID: 1, HasFunctions: true, HasFilenames: true, HasLineNumbers: true}}
	for _, device := range reports {
		b.add(device.Holders, device.place.String(), "")
		for _, pool := range device.Pools {
			b.add(pool.Holders, device.place.String(), pool.Name)
		}
	}
	for _, device := range lost {
		b.Comments = append(b.Comments, text(fmt.Sprintf("%s is left out: %v", device.name, device.err)))
	}
	return &b.Profile
}

func (b *profileBuilder) add(holders []backend.Holder, place, pool string) {
	for _, h := range holders {
		if !h.IsLive() {
			continue
		}
		labels := map[string][]string{}
		for key, value := range map[string]string{"tag": h.Tag, "place": place, "pool": pool, "count": h.CountName()} {
			if value != "" {
				labels[key] = []string{text(value)}
			}
		}
		b.Sample = append(b.Sample, &profile.Sample{Location: b.stack(h.Stack), Value: []int64{int64(h.Buffers), h.Bytes}, Label: labels})
	}
}

func (b *profileBuilder) stack(stack callstack.Stack) []*profile.Location {
	if b.stacks[stack] == nil {
		frames := stack.Frames()
		if frames == nil {
			frames = []runtime.Frame{{Function: "no_stack_recorded"}}
		}
		for _, frame := range frames {
			b.stacks[stack] = append(b.stacks[stack], b.location(frame))
		}
	}
	return b.stacks[stack]
}

func (b *profileBuilder) location(frame runtime.Frame) *profile.Location {
	frame = runtime.Frame{Function: frame.Function, File: frame.File, Line: frame.Line} // without the PC, one line is one key
	if b.functions[frame.Function] == nil {
		b.functions[frame.Function] = &profile.Function{ID: uint64(len(b.Function) + 1), Name: frame.Function, Filename: frame.File}
		b.Function = append(b.Function, b.functions[frame.Function])
	}
	if b.locations[frame] == nil {
		line := profile.Line{Function: b.functions[frame.Function], Line: int64(frame.Line)}
		b.locations[frame] = &profile.Location{ID: uint64(len(b.Location) + 1), Mapping: b.Mapping[0], Line: []profile.Line{line}}
		b.Location = append(b.Location, b.locations[frame])
	}
	return b.locations[frame]
}
