package pool

import (
	"context"
	"errors"
	"slices"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// take gets count buffers like each from a device, all or none. It calls waiting before it waits. A device grants a bounded number
// in one request, so a greater count is taken in batches; only then are buffers held during a wait.
func take(ctx context.Context, device backend.Backend, each request.Request, count int, waiting func()) ([]item, error) {
	if count == 1 {
		ref, err := await(device.RequestFuture(ctx, each), waiting)
		return itemsOf([]handle.Ref{ref}, err)
	}
	var refs []handle.Ref
	for len(refs) < count {
		batch, size := each, min(count-len(refs), request.MostAtOnce)
		batch.Size, batch.All = 0, &request.All{Sizes: slices.Repeat([]int{each.Size}, size), Keys: make([]ledger.Key, size)}
		answer, err := await(device.RequestFuture(ctx, batch), waiting)
		if err != nil {
			return nil, errors.Join(err, handle.FreeAll(refs))
		}
		refs = append(refs, answer.All(batch.All)...)
	}
	return itemsOf(refs, nil)
}

func await(f *handle.Future, waiting func()) (handle.Ref, error) {
	select {
	case <-f.Done():
	default:
		waiting()
	}
	return f.Result()
}

func roundUp(size, unit int) int { return (size + unit - 1) &^ (unit - 1) }
