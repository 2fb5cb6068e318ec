package shell

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestInBubbleTellsTheClocksApart(t *testing.T) {
	require.False(t, inBubble(time.Now()))
	synctest.Test(t, func(t *testing.T) { require.True(t, inBubble(time.Now())) })
}
