package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	reachable := all.level("allot.device.reachable", "{device}", "1 if the device gave its figures, and 0 if not.")
	if err := errors.Join(checkDevices(devs), all.err); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		// A lost device is no error of the callback: at any error, a reader may drop the whole collection.
		reports, lost := reportsOf(ctx, devs, false)
		for _, device := range lost {
			o.ObserveInt64(reachable, 0, metric.WithAttributes(attributesOf(device.place, device.name)))
		}
		for _, device := range reports {
			place, name := attributesOf(device.place, device.Name)
			o.ObserveInt64(reachable, 1, metric.WithAttributes(place, name))
			forDevices(o, device.Report, metric.WithAttributes(place, name))
			forClaims(o, device.Report, metric.WithAttributes(place, name))
			for _, share := range device.Shares {
				forShares(o, share, metric.WithAttributes(place, name, attribute.String("share", text(share.Name))))
			}
			for _, cache := range device.Caches {
				forCaches(o, cache, metric.WithAttributes(place, name, attribute.String("cache", text(cache.Name))))
			}
			for _, pool := range device.Pools {
				forPools(o, pool, metric.WithAttributes(place, name, attribute.String("pool", text(pool.Name))))
			}
		}
		for _, process := range processesOf(reports) {
			forProcesses(o, process)
		}
		return ctx.Err()
	}, all.made...)
}

func attributesOf(place core.Place, device string) (_, _ attribute.KeyValue) {
	return attribute.String("place", text(place.String())), attribute.String("device", text(device))
}

// instruments makes instruments, and collects them and their errors, so that RegisterMetrics registers and checks them once.
type instruments struct {
	meter metric.Meter
	made  []metric.Observable
	err   error
}

// An observation records the figures of one report in a group of instruments.
type observation func(o metric.Observer, r backend.Report, attributes metric.ObserveOption)

func (in *instruments) add(made metric.Observable, err error) {
	in.made = append(in.made, made)
	in.err = errors.Join(in.err, err)
}

// level makes an up-down counter.
func (in *instruments) level(name, unit, description string) metric.Int64Observable {
	made, err := in.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.add(made, err)
	return made
}

// counter makes a counter that only rises.
func (in *instruments) counter(name, unit, description string) metric.Int64Observable {
	made, err := in.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.add(made, err)
	return made
}

// usage makes the instruments that a device, a pool and a share all have.
func (in *instruments) usage(prefix string) observation {
	allocated := in.level(prefix+"allocated", "By", "Memory in live buffers.")
	reserved := in.level(prefix+"reserved", "By", "Memory held, idle or not.")
	limit := in.level(prefix+"limit", "By", "The most memory that may be held.")
	waiters := in.level(prefix+"waiters", "{request}", "Requests that wait for memory.")
	waiting := in.level(prefix+"waiting", "By", "Memory that requests wait for.")
	oldestWait, err := in.meter.Float64ObservableGauge(prefix+"oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("Time that the oldest waiting request has waited so far."))
	in.add(oldestWait, err)
	waited, err := in.meter.Float64ObservableCounter(prefix+"waited", metric.WithUnit("s"),
		metric.WithDescription("Time that requests waited, counted as each wait ends."))
	in.add(waited, err)
	refusals := in.counter(prefix+"refusals", "{request}", "Requests that ended without memory for lack of it.")
	return func(o metric.Observer, r backend.Report, attributes metric.ObserveOption) {
		o.ObserveInt64(allocated, r.Allocated, attributes)
		o.ObserveInt64(reserved, r.Reserved, attributes)
		o.ObserveInt64(limit, r.Limit, attributes)
		o.ObserveInt64(waiters, int64(r.Waiters), attributes)
		o.ObserveInt64(waiting, r.WaitingBytes, attributes)
		o.ObserveFloat64(oldestWait, r.OldestWait.Seconds(), attributes)
		o.ObserveFloat64(waited, r.Waited.Seconds(), attributes)
		o.ObserveInt64(refusals, r.Refusals, attributes)
	}
}

// shares makes the instruments of a named share.
func (in *instruments) shares() observation {
	usage := in.usage("allot.share.")
	least := in.level("allot.share.min", "By", "Memory that is set aside.")
	return func(o metric.Observer, share backend.Report, attributes metric.ObserveOption) {
		usage(o, share, attributes)
		o.ObserveInt64(least, share.Min, attributes)
	}
}

// caches makes the instruments of a named cache.
func (in *instruments) caches() func(metric.Observer, backend.CacheReport, metric.ObserveOption) {
	hits := in.counter("allot.cache.hits", "{request}", "Requests for a key that the cache had.")
	misses := in.counter("allot.cache.misses", "{request}", "Requests for a key that the cache did not have.")
	evictions := in.counter("allot.cache.evictions", "{entry}", "Entries that left the cache's own device for lack of room.")
	bytes := in.level("allot.cache.bytes", "By", "Entries on that device, with their keys and their places in the index.")
	pinned := in.level("allot.cache.pinned", "By", "Values that are held.")
	below := in.level("allot.cache.bytes_below", "By", "Copies in lower tiers.")
	entries := in.level("allot.cache.entries", "{entry}", "Keys in all tiers.")
	most := in.level("allot.cache.max", "By", "The bound on the cache's bytes, or 0 if it takes whatever is spare.")
	return func(o metric.Observer, c backend.CacheReport, attributes metric.ObserveOption) {
		o.ObserveInt64(hits, c.Hits, attributes)
		o.ObserveInt64(misses, c.Misses, attributes)
		o.ObserveInt64(evictions, c.Evictions, attributes)
		o.ObserveInt64(bytes, c.Bytes, attributes)
		o.ObserveInt64(pinned, c.Pinned, attributes)
		o.ObserveInt64(below, c.BytesBelow, attributes)
		o.ObserveInt64(entries, int64(c.Entries), attributes)
		o.ObserveInt64(most, c.Max, attributes)
	}
}

// processes makes the instruments for the budget of a process.
func (in *instruments) processes() func(metric.Observer, processView) {
	total := in.level("allot.process.total", "By", "What the whole process may use.")
	ceiling := in.level("allot.process.ceiling", "By", "What the parts may take together.")
	mapped := in.level("allot.process.mapped", "By", "Memory that devices have mapped, and counts of native memory.")
	counted := in.level("allot.process.counted", "By", "Memory on the Go heap that was counted.")
	promised := in.level("allot.process.promised", "By", "Memory that begun claims and the Min of shares may yet take.")
	base := in.level("allot.process.base", "By", "The runtime's overhead, and the live heap that nobody counted.")
	room := in.level("allot.process.collector_room", "By", "Memory that is left free for garbage.")
	return func(o metric.Observer, p processView) {
		name := attribute.String("process", p.Name)
		o.ObserveInt64(total, p.Total, metric.WithAttributes(name, attribute.String("source", p.Source)))
		attributes := metric.WithAttributes(name)
		o.ObserveInt64(ceiling, p.Ceiling, attributes)
		o.ObserveInt64(mapped, p.Mapped, attributes)
		o.ObserveInt64(counted, p.Counted, attributes)
		o.ObserveInt64(promised, p.Promised, attributes)
		o.ObserveInt64(base, p.Base, attributes)
		o.ObserveInt64(room, p.CollectorRoom, attributes)
	}
}

// claims makes the instruments for the sums over a device's claims.
func (in *instruments) claims() observation {
	open := in.level("allot.claims.open", "{claim}", "Claims that have not finished closing.")
	allocated := in.level("allot.claims.allocated", "By", "Memory that claims hold.")
	most := in.level("allot.claims.most", "By", "The most that the claims may hold, summed.")
	waiters := in.level("allot.claims.waiters", "{request}", "Requests of claims that wait for memory.")
	return func(o metric.Observer, r backend.Report, attributes metric.ObserveOption) {
		o.ObserveInt64(open, int64(r.Claims.Open), attributes)
		o.ObserveInt64(allocated, r.Claims.Allocated, attributes)
		o.ObserveInt64(most, r.Claims.Most, attributes)
		o.ObserveInt64(waiters, int64(r.Claims.Waiters), attributes)
	}
}
