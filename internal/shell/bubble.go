// This file tells whether code runs in a bubble of testing/synctest. A channel or timer that was made in one ends the
// process if it is used outside, so an actor that outlives a bubble must keep none for reuse.
package shell

import "time"

// inBubble reports whether a time was read from a bubble's clock, which alone has no monotonic reading.
func inBubble(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal would ignore that reading
