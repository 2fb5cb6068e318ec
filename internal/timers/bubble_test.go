package timers

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/process"
)

func TestInBubbleTellsTheClocksApart(t *testing.T) {
	require.False(t, process.InBubble(time.Now()))
	synctest.Test(t, func(t *testing.T) { require.True(t, process.InBubble(time.Now())) })
}
