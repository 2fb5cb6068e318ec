package cuda_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// This uses the first card, or the host's memory on a machine that has none.
func ExampleOpen() {
	memory, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrUnavailable) {
		memory, err = devices.Host(), nil
	}
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, must(memory, err), actors.WithLimit(64<<20)))
	defer dev.Close(ctx)

	buffer := must(dev.Alloc(ctx, 1<<20))
	defer buffer.Free()
	fmt.Println(buffer.WriteAt([]byte("hello"), 0))
	// Output: 5 <nil>
}
