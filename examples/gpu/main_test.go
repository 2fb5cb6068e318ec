//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/internal/testdata/cudatest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestOnTheFakeDriver(t *testing.T) { require.NoError(t, run(t.Context(), cudatest.Fake(t).Path)) }

func TestOnACard(t *testing.T) { require.NoError(t, run(t.Context(), cudatest.Card(t).Path)) }
