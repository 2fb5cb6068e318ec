//go:build !interleave

package mailbox

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/testdata/interleave"
)

func TestTheGatePassesItsModelCheckAndAReorderedOneFails(t *testing.T) {
	out, passed := interleave.Rerun(t, []string{"gate.go"}, "", "")
	require.True(t, passed, out)
	t.Log(out)
	// Here the holder empties the queue before it clears the flag that says there is one.
	out, _ = interleave.Rerun(t, []string{"gate.go"}, "g.state.Store(held)", "defer g.state.Store(held)")
	require.Contains(t, out, "turns ran")
}
