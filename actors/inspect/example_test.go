package inspect_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/inspect"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/pool"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Prometheus scrapes a device and its pool.
func ExampleRegisterMetrics() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithName("media"), actors.WithLimit(1<<16)))
	defer dev.Close(ctx)

	registry := prometheus.NewRegistry()
	provider := metric.NewMeterProvider(metric.WithReader(must(exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo()))))
	must(inspect.RegisterMetrics(provider.Meter("app"), dev))

	frames := must(pool.Spawn(ctx, dev, pool.Config{Size: 1 << 16, Keep: 1, Name: "frames"}))
	frame := must(frames.Request(ctx))
	defer frame.Free()
	defer frames.RequestFuture(ctx).Cancel()
	impatient := frames.RequestFuture(ctx)
	time.Sleep(20 * time.Millisecond) // longer than a tick of Windows' clock
	impatient.Cancel()

	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if name, value, _ := strings.Cut(line, "} "); strings.HasPrefix(name, "allot_pool") && strings.Contains(name, "seconds") {
			fmt.Printf("%s} above 0: %t\n", name, value != "0\n")
		} else if strings.HasPrefix(name, "allot") && !strings.HasPrefix(name, "allot_process") { // those vary with the machine
			fmt.Print(line)
		}
	}
	// Output:
	// allot_claims_allocated_bytes{device="media",place="host:0"} 0
	// allot_claims_most_bytes{device="media",place="host:0"} 0
	// allot_claims_open{device="media",place="host:0"} 0
	// allot_claims_waiters{device="media",place="host:0"} 0
	// allot_device_allocated_bytes{device="media",place="host:0"} 65536
	// allot_device_limit_bytes{device="media",place="host:0"} 65536
	// allot_device_oldest_wait_seconds{device="media",place="host:0"} 0
	// allot_device_reachable{device="media",place="host:0"} 1
	// allot_device_refusals_total{device="media",place="host:0"} 0
	// allot_device_reserved_bytes{device="media",place="host:0"} 65536
	// allot_device_waited_seconds_total{device="media",place="host:0"} 0
	// allot_device_waiters{device="media",place="host:0"} 0
	// allot_device_waiting_bytes{device="media",place="host:0"} 0
	// allot_pool_allocated_bytes{device="media",place="host:0",pool="frames"} 65536
	// allot_pool_limit_bytes{device="media",place="host:0",pool="frames"} 65536
	// allot_pool_oldest_wait_seconds{device="media",place="host:0",pool="frames"} above 0: true
	// allot_pool_refusals_total{device="media",place="host:0",pool="frames"} 1
	// allot_pool_reserved_bytes{device="media",place="host:0",pool="frames"} 65536
	// allot_pool_waited_seconds_total{device="media",place="host:0",pool="frames"} above 0: true
	// allot_pool_waiters{device="media",place="host:0",pool="frames"} 1
	// allot_pool_waiting_bytes{device="media",place="host:0",pool="frames"} 65536
}

func ExampleHandler() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithStacks()))
	defer dev.Close(ctx)
	debug := http.NewServeMux() // serve this only to those who may see net/http/pprof
	debug.Handle("/debug/allot", inspect.Handler(dev))

	buffer := must(dev.Alloc(ctx, 100, actors.Tagged("thumbnail")))
	defer buffer.Free()
	page := httptest.NewRecorder()
	debug.ServeHTTP(page, httptest.NewRequest("GET", "/debug/allot", nil))
	fmt.Println(page.Code, strings.Contains(page.Body.String(), "thumbnail"))
	// Output: 200 true
}
