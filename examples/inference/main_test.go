package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestEveryTokenIsRightThroughSwapsAndCrashes(t *testing.T) {
	check := func(t *testing.T, card, host devices.Device) {
		var out strings.Builder
		require.NoError(t, run(config{conversations: 16, crashEvery: 40}, card, host, &out))
		require.Regexp(t, `^1536 tokens were right, .* through [1-9]\d* swaps and [1-9]\d* crashes`, out.String())
	}
	t.Run("sim", func(t *testing.T) { check(t, devices.Sim(GiB), devices.Host()) })
	for name, open := range map[string]func(testing.TB) *cudatest.Driver{"fake CUDA": cudatest.Fake, "CUDA": cudatest.Card} {
		t.Run(name, func(t *testing.T) {
			driver := open(t)
			check(t, driver.Open(0), driver.Pinned())
		})
	}
}
