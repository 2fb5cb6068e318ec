package shell

import "time"

// RuntimeTimer gives the timer of the runtime that will ring for t, or nil if t has one of its own or is not set.
func (t *Timer) RuntimeTimer() *time.Timer {
	if t.in == nil {
		return nil
	}
	return t.in.runtime
}
