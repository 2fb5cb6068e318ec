package inspect_test

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/inspect"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

func TestPageAndMetricsShowNamedCaches(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		Must(cache.Spawn(dev, cache.Config{})).In(t)
		below := []*actors.Device{leaktest.Device(t, devices.Sim(GiB))}
		c := Must(cache.Spawn(Share(t, dev, "", 0, 0), cache.Config{Name: "<b>blocks", Max: 3 * MiB, Below: below})).In(t)
		defer c.Close(Background)
		for _, key := range []string{"a", "b", "c"} { // Max has room for two
			require.NoError(t, c.Put(key, Alloc(t, dev, MiB)))
			Pass(time.Second)
		}
		for range 4 { // some of these take no turn
			Free(t, Must(c.TryGet("c")).In(t))
		}
		defer Free(t, Must(c.TryGet("c")).In(t))
		for range 2 {
			require.ErrorIs(t, ErrorOf(c.TryGet("absent")), cache.ErrMiss)
		}

		page := get(inspect.Handler(dev), "").Body.String()
		require.Contains(t, page, "<td>&lt;b&gt;blocks<td>5<td>2<td>1<td>3<td>2.0 MiB<td>1.0 MiB<td>1.0 MiB<td>3.0 MiB")
		require.NotContains(t, page, "<h3>Shares")
		require.Contains(t, get(inspect.Handler(dev), "?format=json").Body.String(), `"caches":[{"name":"\u003cb\u003eblocks","hits":5,"misses":2,`+
			`"evictions":1,"bytes":2097794,"pinned":1048576,"bytesBelow":1048576,"entries":3,"max":3145728}],"moreCaches":0`)

		reader := metric.NewManualReader()
		Must(inspect.RegisterMetrics(metric.NewMeterProvider(metric.WithReader(reader)).Meter("test"), dev)).In(t)
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(Background, &collected))
		values := map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			require.NotContains(t, m.Name, "allot.share.")
			if figure, found := strings.CutPrefix(m.Name, "allot.cache."); found {
				points := m.Data.(metricdata.Sum[int64]).DataPoints
				require.Len(t, points, 1)
				name, _ := points[0].Attributes.Value("cache")
				require.Equal(t, "<b>blocks", name.AsString())
				values[figure] = points[0].Value
			}
		}
		require.Equal(t, map[string]int64{
			"hits": 5, "misses": 2, "evictions": 1, "bytes": 2097794, "pinned": MiB, "bytes_below": MiB, "entries": 3, "max": 3 * MiB,
		}, values)
	})
}

func TestKeysStayText(t *testing.T) {
	const start = "<script>\xff"
	key := start + strings.Repeat("k\xff", 32*KiB)[len(start):]
	dev := leaktest.Device(t, devices.Sim(64*MiB))
	c := Must(cache.Spawn(dev, cache.Config{Name: "blocks"})).In(t)
	require.NoError(t, c.Put(key, Alloc(t, dev, 2*MiB)))
	held := Must(c.Get(Background, key)).In(t)

	// A claim that has begun needs the room of an idle entry, so a Get of that waits.
	idleKey := key[:len(key)-1]
	require.NoError(t, c.Put(idleKey, Alloc(t, dev, 32*MiB)))
	begun := Alloc(t, Claim(t, dev, 48*MiB), 2*MiB)
	waited := Async(func() error {
		b, err := c.Get(Background, idleKey)
		if err != nil {
			return err
		}
		return b.Free()
	})
	AwaitWaiters(t, dev, 1)

	for _, via := range []*actors.Device{dev, connect(t, dev)} {
		page := get(inspect.Handler(via), "").Body.String()
		require.Contains(t, page, "&lt;script&gt;\uFFFDk")
		require.NotContains(t, page, "<script")
		require.True(t, utf8.ValidString(page))
		require.Less(t, len(page), 32*KiB)
		figures := get(inspect.Handler(via), "?format=json").Body.String()
		require.Contains(t, figures, `"tag":"\u003cscript\u003e`+"\uFFFDk")
		require.Less(t, len(figures), 32*KiB)
		var tags []string
		for _, sample := range Must(profile.Parse(get(inspect.Handler(via), "?format=pprof").Body)).In(t).Sample {
			tags = append(tags, sample.Label["tag"]...)
		}
		require.True(t, len(tags) == 1 && tags[0] == strings.ToValidUTF8(key, "\uFFFD"), "the profile has the whole key")
	}

	// To reach another node, the listings must be fit to marshal.
	probe := NewProbe(dev.System())
	defer probe.Stop(t)
	live := Ask[*messages.Live](t, probe, dev.PID(), &messages.GetLive{Id: 1})
	waiting := Ask[*messages.Waiting](t, probe, dev.PID(), &messages.GetWaiting{Id: 2})
	require.Len(t, live.Entries, 2)
	require.Len(t, waiting.Entries, 1)
	require.NoError(t, ErrorOf(proto.Marshal(live)))
	require.NoError(t, ErrorOf(proto.Marshal(waiting)))

	Free(t, held, begun)
	require.NoError(t, Receive(t, waited))
}
