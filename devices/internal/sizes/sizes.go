// Package sizes rounds the sizes that devices are asked for.
package sizes

import (
	"fmt"

	"github.com/allot/allot/core"
)

// Round rounds a size up to a unit, and refuses one that is negative or that could never fit.
func Round(place core.Place, capacity int64, size, unit int) (int, error) {
	if size < 0 {
		return 0, fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, place, size)
	}
	rounded := (size + unit - 1) &^ (unit - 1)
	if rounded < size || int64(size) > capacity {
		return 0, fmt.Errorf("%w: %v: %d bytes asked, capacity %d", core.ErrOutOfMemory, place, size, capacity)
	}
	return rounded, nil
}
