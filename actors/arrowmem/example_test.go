package arrowmem_test

import (
	"context"
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/arrowmem"
	"github.com/allot/allot/devices"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleNewWaiting() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)
	claim := must(dev.Claim(64 << 20)) // one for each job
	defer claim.Close(ctx)
	mem := must(arrowmem.NewWaiting(ctx, claim))

	// Pass mem to Arrow, as in array.NewInt64Builder(mem). Arrow then makes calls like these.
	column := mem.Reallocate(2048, mem.Allocate(1024))
	fmt.Println(must(claim.Stats(ctx)).Allocated)
	mem.Free(column)
	// Output: 2048
}
