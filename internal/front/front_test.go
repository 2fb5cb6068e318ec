package front_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/front"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestOnlyAClaimWithOptionsHasDefaults(t *testing.T) {
	dev := leaktest.Device(t, devices.Heap())
	require.Nil(t, (*front.Device)(dev).Defaults())
	require.Nil(t, (*front.Device)(Claim(t, dev, KiB)).Defaults())
	require.Equal(t, "job", (*front.Device)(Claim(t, dev, KiB, actors.Tagged("job"))).Defaults().Tag)
}
