package core_test

import (
	"errors"
	"fmt"

	"github.com/allot/allot/core"
)

// An allocator only does arithmetic on addresses, so this region needs no memory behind it.
func ExampleNewBestFit() {
	allocator := core.NewBestFit(core.Block{Addr: 0x1000, Size: 1000})

	block, err := allocator.Alloc(600)
	fmt.Printf("%#x %v\n", block.Addr, err)
	_, err = allocator.Alloc(600)
	fmt.Println("full:", errors.Is(err, core.ErrOutOfMemory))
	fmt.Println("freed:", allocator.Free(block))
	// Output:
	// 0x1000 <nil>
	// full: true
	// freed: <nil>
}
