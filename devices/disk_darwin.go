package devices

import (
	"errors"
	"os"
)

func createNameless(dir string) (*os.File, error) { return createAndUnlink(dir) }

// preallocate would have to write zeros, which is too slow for a turn.
func preallocate(*os.File, int64, int64) error { return errors.ErrUnsupported }
