package request

import (
	"errors"
	"fmt"
)

// withdrawn is the answer to a request that gave up. Only its caller knows why.
type withdrawn struct{ error }

// Withdrawn marks err as the answer to a request that gave up.
func Withdrawn(err error) error { return withdrawn{err} }

// Because adds the reason to an error from Withdrawn, and passes any other error through.
func Because(err, reason error) error {
	if w, ok := errors.AsType[withdrawn](err); ok {
		return fmt.Errorf("%w; the wait ended: %w", w.error, reason)
	}
	return err
}
