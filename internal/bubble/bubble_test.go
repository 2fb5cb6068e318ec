package bubble

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestHasTellsTheClocksApart(t *testing.T) {
	require.False(t, Has(time.Now()))
	synctest.Test(t, func(t *testing.T) { require.True(t, Has(time.Now())) })
}
