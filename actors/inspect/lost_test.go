package inspect_test

import (
	"context"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/inspect"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestASilentOrLostLinkHidesNoOtherDevice(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		defer Free(t, Alloc(t, dev, 1234, actors.Tagged("weights")))
		var silent atomic.Bool
		relay := Must(dev.System().Root.SpawnNamed(actor.PropsFromFunc(func(ctx actor.Context) {
			if ctx.Sender() != nil && !silent.Load() {
				ctx.Forward(dev.PID())
			}
		}), "<far>")).In(t)
		far := Must(actors.Connect(Background, dev.System(), relay)).In(t)
		silent.Store(true)
		handler, reader := inspect.Handler(far, dev), metric.NewManualReader()
		Must(inspect.RegisterMetrics(metric.NewMeterProvider(metric.WithReader(reader)).Meter("test"), far, dev)).In(t)

		for _, cause := range []string{"deadline exceeded", "the link is lost"} {
			page := get(handler, "").Body.String()
			for _, want := range []string{"weights", "&lt;far&gt;", cause} {
				require.Contains(t, page, want)
			}
			var figures struct {
				Devices, Unreachable []struct{ Name, Error string }
			}
			require.NoError(t, json.Unmarshal(get(handler, "?format=json").Body.Bytes(), &figures))
			require.Len(t, figures.Devices, 1)
			require.Contains(t, figures.Unreachable[0].Error, cause)
			samples := Must(profile.Parse(get(handler, "?format=pprof").Body)).In(t)
			require.Len(t, samples.Sample, 1)
			require.Contains(t, samples.Comments[0], cause)

			ctx, cancel := context.WithTimeout(Background, time.Second)
			var collected metricdata.ResourceMetrics
			require.NoError(t, reader.Collect(ctx, &collected))
			cancel()
			values := map[string][]int64{}
			for _, m := range collected.ScopeMetrics[0].Metrics {
				sum, _ := m.Data.(metricdata.Sum[int64])
				for _, point := range sum.DataPoints {
					values[m.Name] = append(values[m.Name], point.Value)
				}
			}
			require.Equal(t, []int64{1234}, values["allot.device.allocated"])
			require.ElementsMatch(t, []int64{0, 1}, values["allot.device.reachable"])
			time.Sleep(time.Minute)
		}
		require.Equal(t, http.StatusServiceUnavailable, get(inspect.Handler(far), "").Code)
		require.NoError(t, far.Close(Background))
	})
}
