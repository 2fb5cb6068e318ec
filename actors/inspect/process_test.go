package inspect_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/inspect"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

type process struct {
	Name, Source                                         string
	Devices                                              []string
	Total, Ceiling, Mapped, Counted, Base, CollectorRoom int64
}

func processes(t *testing.T, devs ...*actors.Device) []process {
	var figures struct{ Processes []process }
	require.NoError(t, json.Unmarshal(get(inspect.Handler(devs...), "?format=json").Body.Bytes(), &figures))
	return figures.Processes
}

func connect(t *testing.T, dev *actors.Device) *actors.Device {
	near := Must(actors.Connect(Background, dev.System(), dev.PID())).In(t)
	t.Cleanup(func() { require.NoError(t, near.Close(Background)) })
	return near
}

func TestAProcessIsShownOnceWithItsParts(t *testing.T) {
	defer devices.SetProcessLimit(devices.SetProcessLimit(512 * MiB))
	a, b := PlainDevice(t, devices.Host(), actors.WithName("a")), PlainDevice(t, devices.Host(), actors.WithName("b"))
	card := PlainDevice(t, devices.Sim(GiB))
	defer Free(t, Alloc(t, a, 32*MiB, actors.CountOnly()), Alloc(t, b, 16*MiB, actors.CountNative()), Alloc(t, b, 8*MiB))

	for _, devs := range [][]*actors.Device{{a, card, b}, {connect(t, a), b}} {
		all := processes(t, devs...)
		require.Len(t, all, 1)
		got := all[0]
		require.Positive(t, min(got.Base, got.CollectorRoom))
		require.InDelta(t, 24*MiB, got.Mapped, 2*MiB)
		got.Base, got.CollectorRoom, got.Mapped = 0, 0, 0
		require.Equal(t, process{
			Name: "local", Source: "SetProcessLimit", Devices: []string{"a", "b"}, Total: 512 * MiB, Ceiling: 512*MiB - 512*MiB/20, Counted: 32 * MiB,
		}, got)
	}
	page := get(inspect.Handler(a, b), "").Body.String()
	require.Equal(t, 1, strings.Count(page, "A total of <b>512 MiB</b>, from <b>SetProcessLimit</b>"))

	reader := metric.NewManualReader()
	Must(inspect.RegisterMetrics(metric.NewMeterProvider(metric.WithReader(reader)).Meter("test"), a, b)).In(t)
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(Background, &collected))
	values := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if part, found := strings.CutPrefix(m.Name, "allot.process."); found {
			for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
				values[part] += point.Value
			}
		}
	}
	require.Len(t, values, 7)
	require.Equal(t, [2]int64{512 * MiB, 32 * MiB}, [2]int64{values["total"], values["counted"]})

	share := Share(t, a, "tenant", 0, 0)
	require.Empty(t, processes(t, card, share, connect(t, share)))
	devices.SetProcessLimit(-1)
	require.Empty(t, processes(t, a, connect(t, b)))
}

func TestCountsAreNamedAndHaveNoAddress(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	defer Free(t, Alloc(t, dev, MiB))
	addresses := func() string {
		return regexp.MustCompile(`(?s)<h3>Addresses.*?</svg>`).FindString(get(inspect.Handler(dev), "").Body.String())
	}
	before := addresses()
	require.NotEmpty(t, before)
	defer Free(t, Alloc(t, dev, 2*MiB, actors.CountOnly()), Alloc(t, dev, 3*MiB, actors.CountNative()))
	require.Equal(t, before, addresses())

	for _, via := range []*actors.Device{dev, connect(t, dev)} {
		page := get(inspect.Handler(via), "").Body.String()
		require.Regexp(t, `(?s)<b>6.0 MiB</b> allocated.*3.0 MiB<br><small>CountNative.*2.0 MiB<br><small>CountOnly.*1.0 MiB<td>`, page)
		bytes := map[string]int64{}
		for _, sample := range Must(profile.Parse(get(inspect.Handler(via), "?format=pprof").Body)).In(t).Sample {
			bytes[strings.Join(sample.Label["count"], "")] += sample.Value[1]
		}
		require.Equal(t, map[string]int64{"": MiB, "CountOnly": 2 * MiB, "CountNative": 3 * MiB}, bytes)
	}
	leaks := &actors.LeakError{Leaks: Must(dev.Live(Background)).In(t)}
	require.Regexp(t, `3145728 bytes on host:0, CountNative\n1 x 2097152 bytes on host:0, CountOnly\n1 x 1048576 bytes on host:0`, regexp.MustCompile(`\n  .*`).ReplaceAllString(leaks.Error(), ""))
}
