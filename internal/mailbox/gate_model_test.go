//go:build interleave

package mailbox

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/testdata/interleave"
)

// Callers use the gate as the mailbox does. Each turn must run once and alone, and none may be left in an idle gate.
func TestGateInterleavings(t *testing.T) {
	for _, c := range []struct{ callers, preemptions int }{{2, math.MaxInt}, {3, 3}} {
		orders, err := interleave.Explore(c.preemptions, func() ([]func(), func() error) {
			var g gate
			var holders, turns int
			overlapped := false
			hold := func(own int) {
				for holders++; ; own = 0 {
					overlapped = overlapped || holders > 1
					turns += own
					if g.release() {
						holders--
						return
					}
					_, queued := g.take()
					turns += int(queued)
				}
			}
			caller := func() {
				if g.tryHold() {
					hold(1)
				} else if g.push(new(node)) {
					hold(0)
				}
			}
			return slices.Repeat([]func(){caller}, c.callers), func() error {
				if overlapped || turns != c.callers {
					return fmt.Errorf("%d of %d turns ran; two at once: %t", turns, c.callers, overlapped)
				}
				return nil
			}
		})
		require.NoError(t, err)
		t.Log(c.callers, "callers:", orders, "orders")
	}
}
