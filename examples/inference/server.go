package main

import (
	"context"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
)

// newWeights starts the cache of weights. Those that no request uses stay on the card until their room is needed, and then move to the host.
func newWeights(card, host *actors.Device) (*cache.Cache, error) {
	return cache.Spawn(card, cache.Config{Name: "weights", Below: []*actors.Device{host}})
}

// answer serves one request. Any number of goroutines may call it.
func answer(ctx context.Context, weights *cache.Cache, m model, prompt uint32) (uint32, error) {
	// Ask for the weights and the room to work in together. A job that held one while it waited for the other could deadlock.
	job, held, err := weights.Claim(ctx, tokensInAnAnswer*kvBlockSize, []cache.Item{{Key: m.name, Size: m.size, Fill: m.load}})
	if err != nil {
		return 0, err
	}
	defer job.Close(ctx)
	tensors := held[0]
	defer tensors.Free()

	token := prompt
	for range tokensInAnAnswer {
		kvBlock, err := job.Alloc(ctx, kvBlockSize) // may wait, but the claim makes sure that the job can finish
		if err != nil {
			return 0, err
		}
		defer kvBlock.Free()
		if token, err = m.step(tensors, kvBlock, token); err != nil {
			return 0, err
		}
	}
	return token, nil
}
