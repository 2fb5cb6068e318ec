package inspect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/inspect"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func get(handler http.Handler, query string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/any/prefix"+query, nil))
	return response
}

func TestPageJSONAndProfileAgreeAndKeepTagsAsText(t *testing.T) {
	const hostile = `<script>alert("x")</script>` + "\xff"
	dev := leaktest.Device(t, devices.Host(), actors.WithName(hostile))
	b := Alloc(t, dev, 1000, actors.Tagged(hostile))
	held := []actors.Buffer{b, Must(b.Retain()).In(t), Must(dev.Lazy(9)).In(t), Request(t, SpawnPool(t, dev, pool.Config{Size: 50, Keep: 3, Name: hostile + "2"}))}
	defer Free(t, held...)
	handler := inspect.Handler(dev)

	page := get(handler, "").Body.String()
	require.Contains(t, page, "&lt;script&gt;")
	require.NotRegexp(t, `<script|src=|https?:|ZgotmplZ`, page)

	var figures struct {
		Devices []struct {
			Allocated, Buffers int
			Pools              []struct{ Allocated, Reserved int }
			Tags               []struct{ Buffers, Bytes int }
		}
	}
	require.NoError(t, json.Unmarshal(get(handler, "?format=json").Body.Bytes(), &figures))
	require.Equal(t, "{[{1150 4 [{50 150}] [{2 1000} {2 50}]}]}", fmt.Sprint(figures))

	var count, bytes int64
	for _, sample := range Must(profile.Parse(get(handler, "?format=pprof").Body)).In(t).Sample {
		count, bytes = count+sample.Value[0], bytes+sample.Value[1]
	}
	require.Equal(t, [2]int64{4, 1050}, [2]int64{count, bytes})
	require.Equal(t, http.StatusBadRequest, get(handler, "?format=xml").Code)
}

func TestPictureShowsLiveCachedAndGivenBack(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	a, b, c, d := Alloc(t, dev, 2*MiB), Alloc(t, dev, 2*MiB), Alloc(t, dev, 2*MiB), Alloc(t, dev, 2*MiB)
	Free(t, b)
	require.NoError(t, dev.Flush(Background))
	Free(t, d)
	page := get(inspect.Handler(dev), "").Body.String()
	require.Regexp(t, `class="cached" d="M0 0(V100h1){64}(V0h1){64}(V100h1){128}V0Z"`, page)
	require.Regexp(t, `class="live" d="M0 0((V100h1){64}(V0h1){64}){2}V0Z"`, page)
	Free(t, a, c)
}

func crowdedHandler(t testing.TB, count, tags int) http.Handler {
	dev := PlainDevice(t, devices.Sim(8*GiB))
	held := make([]actors.Buffer, count)
	for i := range held {
		held[i] = Alloc(t, dev, 1+i%1000, actors.Tagged(strconv.Itoa(i%tags)))
	}
	t.Cleanup(func() { Free(t, held...) })
	return inspect.Handler(dev)
}

func TestPageStaysSmall(t *testing.T) {
	require.Less(t, get(crowdedHandler(t, 50_000, 50_000), "").Body.Len(), 16*KiB)
}

func BenchmarkPageWithAMillionBuffers(b *testing.B) {
	for _, tags := range []int{100, 1_000_000} {
		b.Run(fmt.Sprintf("tags=%d", tags), func(b *testing.B) {
			size := 0
			for handler := crowdedHandler(b, 1_000_000, tags); b.Loop(); {
				size = get(handler, "").Body.Len()
			}
			b.ReportMetric(float64(size), "page-bytes")
		})
	}
}

func TestPageListsTheWaiters(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		held, f := Alloc(t, dev, 2*MiB), dev.AllocFuture(Background, MiB, actors.Tagged("<b>"))
		Pass(3 * time.Second)
		page := get(inspect.Handler(dev), "").Body.String()
		require.Regexp(t, `(?s)for <b>1.0 MiB</b>, the oldest for <b>3.000 s</b>.*Waiting.*`+t.Name()+`.*&lt;b&gt;`, page)
		figures := get(inspect.Handler(dev), "?format=json").Body.String()
		require.Regexp(t, `"waitingBytes":1048576,"oldestWaitSeconds":3,.*"waiting":\[\{"size":1048576,.*"ageSeconds":3\}`, figures)
		f.Cancel()
		Free(t, held)
	})
}

func TestPageShowsNamedSharesAndSumsClaims(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(64*MiB))
	share := Share(t, Share(t, dev, "", 0, 0), "<b>tenant", 2*MiB, 32*MiB)
	defer Free(t, Alloc(t, Claim(t, share, 8*MiB), MiB), Alloc(t, Claim(t, dev, 8*MiB), 2*MiB))
	handler := inspect.Handler(dev)
	require.Contains(t, get(handler, "").Body.String(), "<td>&lt;b&gt;tenant<td>1.0 MiB<td>2.0 MiB<td>32 MiB<td>0")
	require.Contains(t, get(handler, "?format=json").Body.String(),
		`"min":2097152}],"moreShares":0,"claims":{"open":2,"waiters":0,"allocated":3145728,"most":16777216}`)
	require.Contains(t, get(inspect.Handler(share), "?format=json").Body.String(), `"kind":"share","allocated":1048576`)
}

func TestZeroValuesAndNilArgumentsAreInvalid(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	var noContext context.Context
	for i, err := range []error{
		inspect.WriteProfile(noContext, io.Discard, dev), inspect.WriteProfile(Background, nil, dev), inspect.WriteProfile(Background, io.Discard, nil),
		ErrorOf(inspect.RegisterMetrics(nil, dev)), ErrorOf(inspect.RegisterMetrics(noop.Meter{}, dev, nil)),
		inspect.WriteProfile(Background, io.Discard, new(actors.Device)), ErrorOf(inspect.RegisterMetrics(noop.Meter{}, new(actors.Device))),
	} {
		require.ErrorIs(t, err, core.ErrInvalid, "call %d", i)
	}
	require.Equal(t, http.StatusServiceUnavailable, get(inspect.Handler(nil), "").Code)
	require.Equal(t, http.StatusServiceUnavailable, get(inspect.Handler(new(actors.Device)), "").Code)
}

func TestPageSaysWhyEachWaitsAndWhoIsInTheWay(t *testing.T) {
	OnFakeClock(t, 128*MiB, func(t *testing.T, dev *actors.Device) {
		for i := range 20 { // these fill the list of the largest
			defer Free(t, Alloc(t, dev, 2*MiB, actors.Tagged(strconv.Itoa(i))))
		}
		owner := Must(dev.System().Root.SpawnNamed(actor.PropsFromFunc(func(actor.Context) {}), "<owner>")).In(t)
		share := Share(t, dev, "<share>", 0, 2*KiB)
		defer Free(t, Alloc(t, Claim(t, share, KiB), KiB, actors.OwnedBy(owner)))
		freed := Alloc(t, share, KiB, actors.Tagged("input"))
		defer Stall(t, NewStream(t, dev), freed)()
		Free(t, freed)
		for range 60 { // these fill the list of the oldest
			defer share.AllocFuture(Background, KiB).Cancel()
		}
		Pass(time.Second)
		frames := SpawnPool(t, dev, pool.Config{Name: "frames", Size: 10, Keep: 1})
		defer Free(t, Request(t, frames, actors.Tagged("frame")))
		defer frames.RequestFuture(Background).Cancel()
		Pass(time.Second)

		page := get(inspect.Handler(dev), "").Body.String()
		require.NotRegexp(t, "<share>|<owner>", page)
		for _, want := range []string{
			`Buffers out: <b>22</b>. Waiters: <b>61</b>`,
			`&lt;share&gt; lacks 1024 bytes`,
			`&lt;share&gt;/claim-2<br><small>may need 1.0 KiB.*&lt;owner&gt;.*<td>2.000 s`,
			`input.*&lt;share&gt;.*stream 1 of sim:0<br><small>already freed`,
			`frames has lent 1 of its Max of 1 buffers`,
			`>frame<.*>frames<.*<td>1.000 s`,
		} {
			require.Regexp(t, want, page)
		}
	})
}

func TestAPoolsOwnBuffersHaveTheStackOfItsSpawn(t *testing.T) {
	dev := leaktest.Device(t, devices.Host(), actors.WithStacks())
	p := Must(pool.Spawn(Background, dev, pool.Config{Size: KiB, Max: 1})).In(t)
	defer p.Close(Background)
	defer Free(t, Must(p.Request(Background)).In(t))
	require.Regexp(t, `"tag":"pool","stack":"[^"\\]*`+t.Name(), get(inspect.Handler(dev), "?format=json").Body.String())
}
