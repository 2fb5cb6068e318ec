package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// take gets count buffers from a device, all or none, and holds none while it waits. It calls waiting before it does.
func take(ctx context.Context, device backend.Backend, each request.Request, count int, waiting func()) ([]item, error) {
	if !each.Wait {
		return tryEach(ctx, device, each, count)
	}
	if count == 1 {
		ref, err := await(device.RequestFuture(ctx, each), waiting)
		return itemsOf([]handle.Ref{ref}, err)
	}
	if count > request.MostAtOnce {
		return takeInSteps(ctx, device, each, count, waiting)
	}
	items, err := takeAtOnce(ctx, device, each, count, waiting)
	if errors.Is(err, errors.ErrUnsupported) && errors.Is(err, core.ErrInvalid) { // a device of an older release
		return takeInSteps(ctx, device, each, count, waiting)
	}
	return items, err
}

func takeAtOnce(ctx context.Context, device backend.Backend, each request.Request, count int, waiting func()) ([]item, error) {
	all := each
	all.Size, all.All = 0, &request.All{Sizes: slices.Repeat([]int{each.Size}, count), Keys: make([]ledger.Key, count)}
	answer, err := await(device.RequestFuture(ctx, all), waiting)
	return itemsOf(answer.All(all.All), err)
}

func await(f *handle.Future, waiting func()) (handle.Ref, error) {
	select {
	case <-f.Done():
	default:
		waiting()
	}
	return f.Result()
}

// tryEach takes buffers one by one without waiting, and gives them back if one is refused.
func tryEach(ctx context.Context, device backend.Backend, each request.Request, count int) ([]item, error) {
	each.Wait = false
	var items []item
	for len(items) < count {
		ref, err := device.Request(ctx, &each)
		one, err := itemsOf([]handle.Ref{ref}, err)
		items = append(items, one...)
		if err == nil && len(items) < count && ctx.Err() != nil {
			err = fmt.Errorf("%w: %v: %d of %d buffers were made; the wait ended: %w", core.ErrOutOfMemory, ref.Place(), len(items), count, ctx.Err())
		}
		if err != nil {
			for _, it := range items {
				it.ref.Discard()
			}
			return nil, err
		}
	}
	return items, nil
}

// takeInSteps is for more buffers than the device gives at once. It waits for one buffer as large as all of them, frees
// that, and tries for each. Somebody else may be quicker, so it goes on until ctx ends.
func takeInSteps(ctx context.Context, device backend.Backend, each request.Request, count int, waiting func()) ([]item, error) {
	const firstPause, longestPause = 10 * time.Millisecond, time.Second
	config := device.Config()
	room := request.Request{Size: count * roundUp(each.Size, config.Unit), Alignment: 1, Note: each.Note, Priority: each.Priority, Wait: true}
	items, err := tryEach(ctx, device, each, count)
	for pause := firstPause; errors.Is(err, core.ErrOutOfMemory) && ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if stats, statsErr := device.Stats(ctx); statsErr == nil && stats.Buffers == 0 && pause > firstPause {
			return nil, err // nothing is left to wait for
		}
		waiting()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, request.Because(request.Withdrawn(err), ctx.Err())
		}
		var ref handle.Ref
		if ref, err = device.Request(ctx, &room); err != nil {
			return nil, err
		}
		if err = ref.Free(); err == nil {
			items, err = tryEach(ctx, device, each, count)
		}
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = request.Because(request.Withdrawn(err), ctx.Err())
	}
	return items, err
}

func roundUp(size, unit int) int { return (size + unit - 1) &^ (unit - 1) }
