package cache_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/devices"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleCache_Load() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx) // closes the cache too
	blocks := must(cache.Spawn(dev, cache.Config{}))

	read := func(ctx context.Context) (actors.Buffer, error) {
		fmt.Println("reading from storage")
		return dev.Alloc(ctx, 4096)
	}
	for range 2 {
		block := must(blocks.Load(ctx, "block 7", read))
		fmt.Println(block.Size(), block.Free())
	}
	// Output:
	// reading from storage
	// 4096 <nil>
	// 4096 <nil>
}

// An entry that nobody holds gives way to a request.
func ExampleCache_Put() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(4<<20)))
	defer dev.Close(ctx)
	results := must(cache.Spawn(dev, cache.Config{}))

	fmt.Println("put:", results.Put("report", must(dev.Alloc(ctx, 2<<20))))
	all := must(dev.TryAlloc(4 << 20))
	defer all.Free()
	_, err := results.Get(ctx, "report")
	fmt.Println("evicted:", errors.Is(err, cache.ErrMiss))
	// Output:
	// put: <nil>
	// evicted: true
}

// A job gets a model's weights together with a claim for its own memory.
func ExampleCache_Claim() {
	ctx := context.Background()
	card := must(actors.SpawnDevice(nil, devices.Sim(64<<20)))
	defer card.Close(ctx)
	models := must(cache.Spawn(card, cache.Config{}))

	fill := func(_ context.Context, weights actors.Buffer) error {
		_, err := weights.WriteAt([]byte("weights"), 0)
		return err
	}
	claim, entries, err := models.Claim(ctx, 16<<20, []cache.Item{{Key: "bert", Size: 32 << 20, Fill: fill}})
	if err != nil {
		panic(err)
	}
	defer claim.Close(ctx)
	weights := entries[0]
	defer weights.Free()
	activations := must(claim.Alloc(ctx, 16<<20))
	defer activations.Free()
	fmt.Println(weights.Size()>>20, "MiB and", activations.Size()>>20, "MiB")
	// Output: 32 MiB and 16 MiB
}
