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
		if err != nil {
			return nil, err
		}
		return itemsOf([]handle.Ref{ref})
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
	return itemsOf(refs)
}

func await(f *handle.Future, waiting func()) (handle.Ref, error) {
	select {
	case <-f.Done():
	default:
		waiting()
	}
	return f.Result()
}

// itemsOf finds where buffers are. If that fails for one, it frees them all.
func itemsOf(refs []handle.Ref) ([]item, error) {
	items := make([]item, len(refs))
	for i, ref := range refs {
		pin, err := ref.Address()
		if err != nil {
			return nil, errors.Join(err, handle.FreeAll(refs))
		}
		items[i] = item{ref: ref, region: pin.Region}
	}
	return items, nil
}
