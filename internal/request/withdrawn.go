package request

import (
	"errors"
	"fmt"
)

// withdrawn is the answer to a request that gave up. Only its caller knows why.
type withdrawn struct{ error }

// Withdrawn marks err as the answer to a request that gave up.
func Withdrawn(err error) error { return withdrawn{err} }

// WaitEnded stands before the reason, in the text of an error from Because.
const WaitEnded = "; the wait ended: "

// Because adds the reason to an error from Withdrawn, and passes any other error through.
func Because(err, reason error) error {
	if w, ok := errors.AsType[withdrawn](err); ok {
		return fmt.Errorf("%w%s%w", w.error, WaitEnded, reason)
	}
	return err
}

// IsWithdrawn reports whether err is from Withdrawn.
func IsWithdrawn(err error) bool {
	_, is := errors.AsType[withdrawn](err)
	return is
}
