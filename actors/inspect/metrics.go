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
	"github.com/allot/allot/internal/report"
)

// RegisterMetrics has meter observe the devices, and whichever pools and queues they have at each collection, until the
// caller unregisters the result. Under allot.device and allot.pool the instruments are allocated, reserved, limit,
// waiters, waiting, oldest_wait, waited and refusals, with the attributes place, device and pool. It does not block, and gives the meter's
// errors, or core.ErrInvalid for a nil argument.
func RegisterMetrics(meter metric.Meter, devs ...*actors.Device) (metric.Registration, error) {
	if meter == nil {
		return nil, fmt.Errorf("%w: the meter is nil", core.ErrInvalid)
	}
	devs = slices.Clone(devs)
	forDevices, deviceErr := newInstruments(meter, "allot.device.")
	forPools, poolErr := newInstruments(meter, "allot.pool.")
	if err := errors.Join(checkDevices(devs), deviceErr, poolErr); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		reports, err := reportsOf(ctx, devs, false)
		for _, device := range reports {
			place, name := attribute.String("place", text(device.place.String())), attribute.String("device", text(device.Name))
			forDevices.observe(observer, device.Report, metric.WithAttributes(place, name))
			for _, pool := range device.Pools {
				forPools.observe(observer, pool, metric.WithAttributes(place, name, attribute.String("pool", text(pool.Name))))
			}
		}
		return err
	}, append(forDevices.all(), forPools.all()...)...)
}

type instruments struct {
	allocated, reserved, limit, waiters, waiting metric.Int64ObservableUpDownCounter
	oldestWait                                   metric.Float64ObservableGauge
	waited                                       metric.Float64ObservableCounter
	refusals                                     metric.Int64ObservableCounter
}

func newInstruments(meter metric.Meter, prefix string) (in instruments, err error) {
	level := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		made, madeErr := meter.Int64ObservableUpDownCounter(prefix+name, metric.WithUnit(unit), metric.WithDescription(description))
		err = errors.Join(err, madeErr)
		return made
	}
	in.allocated = level("allocated", "By", "Memory in live buffers.")
	in.reserved = level("reserved", "By", "Memory held, idle or not.")
	in.limit = level("limit", "By", "The most memory that may be held.")
	in.waiters = level("waiters", "{request}", "Requests that wait for memory.")
	in.waiting = level("waiting", "By", "Memory that requests wait for.")
	var oldestErr, waitedErr, refusalsErr error
	in.oldestWait, oldestErr = meter.Float64ObservableGauge(prefix+"oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("Time that the oldest waiting request has waited so far."))
	in.waited, waitedErr = meter.Float64ObservableCounter(prefix+"waited", metric.WithUnit("s"),
		metric.WithDescription("Time that requests waited, counted as each wait ends."))
	in.refusals, refusalsErr = meter.Int64ObservableCounter(prefix+"refusals", metric.WithUnit("{request}"),
		metric.WithDescription("Requests that ended without memory for lack of it."))
	return in, errors.Join(err, oldestErr, waitedErr, refusalsErr)
}

func (in instruments) all() []metric.Observable {
	return []metric.Observable{in.allocated, in.reserved, in.limit, in.waiters, in.waiting, in.oldestWait, in.waited, in.refusals}
}

func (in instruments) observe(o metric.Observer, r report.Report, attributes metric.ObserveOption) {
	o.ObserveInt64(in.allocated, r.Allocated, attributes)
	o.ObserveInt64(in.reserved, r.Reserved, attributes)
	o.ObserveInt64(in.limit, r.Limit, attributes)
	o.ObserveInt64(in.waiters, int64(r.Waiters), attributes)
	o.ObserveInt64(in.waiting, r.WaitingBytes, attributes)
	o.ObserveFloat64(in.oldestWait, r.OldestWait.Seconds(), attributes)
	o.ObserveFloat64(in.waited, r.Waited.Seconds(), attributes)
	o.ObserveInt64(in.refusals, r.Refusals, attributes)
}
