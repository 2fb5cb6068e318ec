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

// RegisterMetrics has meter observe the devices, and whichever pools, queues, shares and claims they have at each collection,
// until the caller unregisters the result. The instruments are:
//   - under allot.device, allot.pool and allot.share: allocated, reserved, limit, waiters, waiting, oldest_wait, waited and
//     refusals, with the attributes place, device, and pool or share. Only shares with a name are observed, and they have min too.
//   - under allot.claims: open, allocated, most and waiters, each summed over a device's claims.
//
// RegisterMetrics does not block, and gives the meter's errors, or core.ErrInvalid for a nil argument.
func RegisterMetrics(meter metric.Meter, devs ...*actors.Device) (metric.Registration, error) {
	if meter == nil {
		return nil, fmt.Errorf("%w: the meter is nil", core.ErrInvalid)
	}
	devs = slices.Clone(devs)
	forDevices, deviceErr := newInstruments(meter, "allot.device.")
	forPools, poolErr := newInstruments(meter, "allot.pool.")
	forBudgets, budgetErr := newBudgetInstruments(meter)
	if err := errors.Join(checkDevices(devs), deviceErr, poolErr, budgetErr); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		reports, err := reportsOf(ctx, devs, false)
		for _, device := range reports {
			place, name := attribute.String("place", text(device.place.String())), attribute.String("device", text(device.Name))
			forDevices.observe(observer, device.Report, metric.WithAttributes(place, name))
			forBudgets.observe(observer, device.Report, place, name)
			for _, pool := range device.Pools {
				forPools.observe(observer, pool, metric.WithAttributes(place, name, attribute.String("pool", text(pool.Name))))
			}
		}
		return err
	}, slices.Concat(forDevices.all(), forPools.all(), forBudgets.all())...)
}

// instruments are the figures that a device, a pool and a share all have.
type instruments struct {
	allocated, reserved, limit, waiters, waiting metric.Int64ObservableUpDownCounter
	oldestWait                                   metric.Float64ObservableGauge
	waited                                       metric.Float64ObservableCounter
	refusals                                     metric.Int64ObservableCounter
}

func newInstruments(meter metric.Meter, prefix string) (in instruments, err error) {
	level := levels(meter, prefix, &err)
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

func (in instruments) observe(o metric.Observer, r backend.Report, attributes metric.ObserveOption) {
	o.ObserveInt64(in.allocated, r.Allocated, attributes)
	o.ObserveInt64(in.reserved, r.Reserved, attributes)
	o.ObserveInt64(in.limit, r.Limit, attributes)
	o.ObserveInt64(in.waiters, int64(r.Waiters), attributes)
	o.ObserveInt64(in.waiting, r.WaitingBytes, attributes)
	o.ObserveFloat64(in.oldestWait, r.OldestWait.Seconds(), attributes)
	o.ObserveFloat64(in.waited, r.Waited.Seconds(), attributes)
	o.ObserveInt64(in.refusals, r.Refusals, attributes)
}

// levels returns a function that makes an up-down counter whose name starts with prefix. That function joins any error to *err,
// so that its caller can make many counters and check once.
func levels(meter metric.Meter, prefix string, err *error) func(name, unit, description string) metric.Int64ObservableUpDownCounter {
	return func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		made, madeErr := meter.Int64ObservableUpDownCounter(prefix+name, metric.WithUnit(unit), metric.WithDescription(description))
		*err = errors.Join(*err, madeErr)
		return made
	}
}

// budgetInstruments are the figures of each named share, and the sums over all claims.
type budgetInstruments struct {
	shares                              instruments
	min, open, allocated, most, waiters metric.Int64ObservableUpDownCounter
}

func newBudgetInstruments(meter metric.Meter) (in budgetInstruments, err error) {
	in.shares, err = newInstruments(meter, "allot.share.")
	level := levels(meter, "allot.", &err)
	in.min = level("share.min", "By", "Memory that is set aside.")
	in.open = level("claims.open", "{claim}", "Claims that have not finished closing.")
	in.allocated = level("claims.allocated", "By", "Memory that claims hold.")
	in.most = level("claims.most", "By", "The most that the claims may hold, summed.")
	in.waiters = level("claims.waiters", "{request}", "Requests of claims that wait for memory.")
	return in, err
}

func (in budgetInstruments) all() []metric.Observable {
	return append(in.shares.all(), in.min, in.open, in.allocated, in.most, in.waiters)
}

func (in budgetInstruments) observe(o metric.Observer, r backend.Report, place, device attribute.KeyValue) {
	for _, share := range r.Shares {
		attributes := metric.WithAttributes(place, device, attribute.String("share", text(share.Name)))
		in.shares.observe(o, share, attributes)
		o.ObserveInt64(in.min, share.Min, attributes)
	}
	attributes := metric.WithAttributes(place, device)
	o.ObserveInt64(in.open, int64(r.Claims.Open), attributes)
	o.ObserveInt64(in.allocated, r.Claims.Allocated, attributes)
	o.ObserveInt64(in.most, r.Claims.Most, attributes)
	o.ObserveInt64(in.waiters, int64(r.Claims.Waiters), attributes)
}
