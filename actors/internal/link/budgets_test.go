package link_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestBudgetsThroughAConnection(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(64*MiB))
	tenant := Must(actors.Connect(Background, dev.System(), Share(t, dev, "tenant", 0, 32*MiB).PID())).In(t)
	require.EqualValues(t, 32*MiB, Stats(t, tenant).Limit)
	inner := Share(t, tenant, "inner", 0, 0)
	NewCache(t, inner).Fill(inner, 2*MiB)
	claim := Claim(t, tenant, 16*MiB, actors.Tagged("job"))
	require.ErrorIs(t, ErrorOf(pool.Spawn(Background, claim, pool.Config{Size: MiB, Max: 17})), core.ErrTooLarge)
	SpawnPool(t, claim, pool.Config{Size: MiB, Keep: 2})
	held := Must(claim.Alloc(Background, 14*MiB)).In(t)
	require.ErrorIs(t, ErrorOf(inner.Buffer(held.Handle())), core.ErrFreed)
	require.ErrorContains(t, claim.Close(Ended()), `tagged "job", in "tenant/claim-`)

	require.ErrorIs(t, SetLimitUntilItWaits(tenant, MiB), context.DeadlineExceeded)
	Free(t, held)
	require.NoError(t, claim.Close(Background))
	require.Equal(t, core.Stats{PeakAllocated: 16 * MiB, PeakReserved: 16 * MiB, Limit: 16 * MiB}, Stats(t, claim))
	require.NoError(t, tenant.SetLimit(Background, MiB))

	require.NoError(t, tenant.Close(Background))
	Share(t, dev, "tenant/inner", 0, 0) // it ended with the connection
}
