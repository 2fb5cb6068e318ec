package node

import (
	"context"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestZeroValuesAndNilArgumentsAreInvalid(t *testing.T) {
	for _, system := range []*actor.ActorSystem{nil, {}} {
		_, err := Start(system, Config{})
		require.ErrorIs(t, err, core.ErrInvalid)
	}
	for _, n := range []*Node{nil, {}} {
		require.ErrorIs(t, n.Close(t.Context()), core.ErrInvalid)
	}
	n, err := Start(actor.NewActorSystem(), Config{})
	require.NoError(t, err)
	var noContext context.Context
	require.ErrorIs(t, n.Close(noContext), core.ErrInvalid)
	require.NoError(t, n.Close(t.Context()))
}
