package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
)

// RegisterMetrics has meter observe the devices, and whichever pools, queues, shares, claims and caches they have at each
// collection, until the caller unregisters the result. The instruments are:
//   - under allot.device, allot.pool and allot.share: allocated, reserved, limit, waiters, waiting, oldest_wait, waited and
//     refusals, with the attributes place, device, and pool or share. Only shares with a name are observed, and they have min too.
//   - allot.device.reachable: 1, or 0 for a device that gave no report, such as one whose link is lost or has been silent for 2 s.
//     That device has no other figures, and the collection goes on without it.
//   - under allot.claims: open, allocated, most and waiters, each summed over a device's claims.
//   - under allot.cache: hits, misses, evictions, bytes, pinned, bytes_below, entries and max, with the attributes place, device and
//     cache. Only caches with a name are observed.
//   - under allot.process: total, ceiling, mapped, counted, promised, base and collector_room, once for each process whose budget
//     holds one of the devices. They have the attribute process, and total has source too.
//
// RegisterMetrics does not block, and gives the meter's errors, or core.ErrInvalid for a nil argument.
func RegisterMetrics(meter metric.Meter, devs ...*actors.Device) (metric.Registration, error) {
	if meter == nil {
		return nil, fmt.Errorf("%w: the meter is nil", core.ErrInvalid)
	}
	devs = slices.Clone(devs)
	all := &instruments{meter: meter}
	forDevices, forPools, forShares, forClaims := all.usage("allot.device."), all.usage("allot.pool."), all.shares(), all.claims()
	forCaches, forProcesses := all.caches(), all.processes()
	forTotal := &group[processView]{instruments: all, prefix: "allot.process."} // apart from the rest, since it has one more attribute
	forTotal.level("total", "By", "What the whole process may use.", func(p processView) int64 { return p.Total })
	forReachable := &group[int64]{instruments: all, prefix: "allot.device."}
	forReachable.level("reachable", "{device}", "1 if the device gave its figures, and 0 if not.", func(n int64) int64 { return n })
	if err := errors.Join(checkDevices(devs), all.err); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		// A lost device is no error of the callback: at any error, a reader may drop the whole collection.
		reports, lost := reportsOf(ctx, devs, false)
		for _, device := range lost {
			forReachable.observe(o, 0, label("place", device.place.String()), label("device", device.name))
		}
		for _, device := range reports {
			place, name := label("place", device.place.String()), label("device", device.Name)
			forReachable.observe(o, 1, place, name)
			forDevices.observe(o, device.Report, place, name)
			forClaims.observe(o, device.Report, place, name)
			for _, share := range device.Shares {
				forShares.observe(o, share, place, name, label("share", share.Name))
			}
			for _, cache := range device.Caches {
				forCaches.observe(o, cache, place, name, label("cache", cache.Name))
			}
			for _, pool := range device.Pools {
				forPools.observe(o, pool, place, name, label("pool", pool.Name))
			}
		}
		for _, process := range processesOf(reports) {
			forTotal.observe(o, process, label("process", process.Name), label("source", process.Source))
			forProcesses.observe(o, process, label("process", process.Name))
		}
		return ctx.Err()
	}, all.made...)
}

func label(key, value string) attribute.KeyValue { return attribute.String(key, text(value)) }

// instruments collects the instruments and their errors, so that RegisterMetrics registers and checks them once.
type instruments struct {
	meter metric.Meter
	made  []metric.Observable
	err   error
}

// A group is the instruments that take their figures from one T, such as a cache's report.
type group[T any] struct {
	*instruments
	prefix    string
	observers []func(metric.Observer, T, metric.ObserveOption)
}

func (g *group[T]) observe(o metric.Observer, from T, attributes ...attribute.KeyValue) {
	option := metric.WithAttributes(attributes...)
	for _, observe := range g.observers {
		observe(o, from, option)
	}
}

// level adds an up-down counter.
func (g *group[T]) level(name, unit, description string, figure func(T) int64) {
	made, err := g.meter.Int64ObservableUpDownCounter(g.prefix+name, metric.WithUnit(unit), metric.WithDescription(description))
	g.addInt(made, err, figure)
}

// counter adds a counter that only rises.
func (g *group[T]) counter(name, unit, description string, figure func(T) int64) {
	made, err := g.meter.Int64ObservableCounter(g.prefix+name, metric.WithUnit(unit), metric.WithDescription(description))
	g.addInt(made, err, figure)
}

func (g *group[T]) addInt(made metric.Int64Observable, err error, figure func(T) int64) {
	g.made, g.err = append(g.made, made), errors.Join(g.err, err)
	g.observers = append(g.observers, func(o metric.Observer, from T, option metric.ObserveOption) {
		o.ObserveInt64(made, figure(from), option)
	})
}

func (g *group[T]) addTime(made metric.Float64Observable, err error, figure func(T) time.Duration) {
	g.made, g.err = append(g.made, made), errors.Join(g.err, err)
	g.observers = append(g.observers, func(o metric.Observer, from T, option metric.ObserveOption) {
		o.ObserveFloat64(made, figure(from).Seconds(), option)
	})
}

// usage makes the instruments that a device, a pool and a share all have.
func (in *instruments) usage(prefix string) *group[backend.Report] {
	type report = backend.Report
	g := &group[report]{instruments: in, prefix: prefix}
	g.level("allocated", "By", "Memory in live buffers.", func(r report) int64 { return r.Allocated })
	g.level("reserved", "By", "Memory held, idle or not.", func(r report) int64 { return r.Reserved })
	g.level("limit", "By", "The most memory that may be held.", func(r report) int64 { return r.Limit })
	g.level("waiters", "{request}", "Requests that wait for memory.", func(r report) int64 { return int64(r.Waiters) })
	g.level("waiting", "By", "Memory that requests wait for.", func(r report) int64 { return r.WaitingBytes })
	g.counter("refusals", "{request}", "Requests that ended without memory for lack of it.", func(r report) int64 { return r.Refusals })
	oldestWait, err := in.meter.Float64ObservableGauge(prefix+"oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("Time that the oldest waiting request has waited so far."))
	g.addTime(oldestWait, err, func(r report) time.Duration { return r.OldestWait })
	waited, err := in.meter.Float64ObservableCounter(prefix+"waited", metric.WithUnit("s"),
		metric.WithDescription("Time that requests waited, counted as each wait ends."))
	g.addTime(waited, err, func(r report) time.Duration { return r.Waited })
	return g
}

// shares makes the instruments of a named share.
func (in *instruments) shares() *group[backend.Report] {
	g := in.usage("allot.share.")
	g.level("min", "By", "Memory that is set aside.", func(r backend.Report) int64 { return r.Min })
	return g
}

// claims makes the instruments for the sums over a device's claims.
func (in *instruments) claims() *group[backend.Report] {
	type report = backend.Report
	g := &group[report]{instruments: in, prefix: "allot.claims."}
	g.level("open", "{claim}", "Claims that have not finished closing.", func(r report) int64 { return int64(r.Claims.Open) })
	g.level("allocated", "By", "Memory that claims hold.", func(r report) int64 { return r.Claims.Allocated })
	g.level("most", "By", "The most that the claims may hold, summed.", func(r report) int64 { return r.Claims.Most })
	g.level("waiters", "{request}", "Requests of claims that wait for memory.", func(r report) int64 { return int64(r.Claims.Waiters) })
	return g
}

// caches makes the instruments of a named cache.
func (in *instruments) caches() *group[backend.CacheReport] {
	type cache = backend.CacheReport
	g := &group[cache]{instruments: in, prefix: "allot.cache."}
	g.counter("hits", "{request}", "Requests for a key that the cache had.", func(c cache) int64 { return c.Hits })
	g.counter("misses", "{request}", "Requests for a key that the cache did not have.", func(c cache) int64 { return c.Misses })
	g.counter("evictions", "{entry}", "Entries that left the cache's own device for lack of room.", func(c cache) int64 { return c.Evictions })
	g.level("bytes", "By", "Entries on that device, with their keys and their places in the index.", func(c cache) int64 { return c.Bytes })
	g.level("pinned", "By", "Values that are held.", func(c cache) int64 { return c.Pinned })
	g.level("bytes_below", "By", "Copies in lower tiers.", func(c cache) int64 { return c.BytesBelow })
	g.level("entries", "{entry}", "Keys in all tiers.", func(c cache) int64 { return int64(c.Entries) })
	g.level("max", "By", "The bound on the cache's bytes, or 0 if it takes whatever is spare.", func(c cache) int64 { return c.Max })
	return g
}

// processes makes the instruments for the parts of a process's budget.
func (in *instruments) processes() *group[processView] {
	type process = processView
	g := &group[process]{instruments: in, prefix: "allot.process."}
	g.level("ceiling", "By", "What the parts may take together.", func(p process) int64 { return p.Ceiling })
	g.level("mapped", "By", "Memory that devices have mapped, and counts of native memory.", func(p process) int64 { return p.Mapped })
	g.level("counted", "By", "Memory on the Go heap that was counted.", func(p process) int64 { return p.Counted })
	g.level("promised", "By", "Memory that begun claims and the Min of shares may yet take.", func(p process) int64 { return p.Promised })
	g.level("base", "By", "The runtime's overhead, and the live heap that nobody counted.", func(p process) int64 { return p.Base })
	g.level("collector_room", "By", "Memory that is left free for garbage.", func(p process) int64 { return p.CollectorRoom })
	return g
}
