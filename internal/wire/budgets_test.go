package wire_test

import (
	"context"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

func TestBudgetsByMessage(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(32*MiB))
	p := NewProbe(dev.System())
	share := Ask[*messages.Opened](t, p, dev.PID(), &messages.Share{Id: 1, Name: "tenant", Max: 8 * MiB})
	claim := Ask[*messages.Opened](t, p, actor.NewPID(dev.PID().Address, "tenant"), &messages.Claim{Id: 2, Most: 8 * MiB, Tag: "job"})
	grant := Ask[*messages.Allocated](t, p, claim.Pid, &messages.Alloc{Id: 3, Size: 6 * MiB})
	require.Equal(t, "job", Ask[*messages.Live](t, p, dev.PID(), &messages.GetLive{Id: 4, Budget: share.Budget}).Entries[0].Tag)
	Refused(t, p, claim.Pid, &messages.Alloc{Id: 5, Size: 1, Budget: share.Budget}, core.ErrClosed)
	Ask[*messages.Done](t, p, claim.Pid, &messages.SetLimit{Id: 6, Bytes: 6 * MiB})
	Refused(t, p, share.Pid, &messages.SetLimit{Id: 7, Bytes: MiB}, core.ErrInvalid)

	p.Send(claim.Pid, &messages.Close{Id: 8})
	Refused(t, p, share.Pid, &messages.SetLimit{Id: 9, Bytes: MiB}, context.DeadlineExceeded)
	p.Send(share.Pid, &messages.SetLimit{Id: 10, Bytes: MiB, Wait: Forever}, &messages.Cancel{Id: 10})
	require.ErrorIs(t, Expect[*messages.Failed](t, p, 10), context.Canceled)

	Ask[*messages.Done](t, p, share.Pid, &messages.OnPressure{Id: 11})
	p.Send(share.Pid, &messages.Alloc{Id: 12, Size: 3 * MiB, Wait: Forever})
	require.EqualValues(t, MiB, Expect[*messages.Pressure](t, p, 11).Need)
	Ask[*messages.Done](t, p, share.Pid, &messages.StopPressure{Id: 11})
	p.Send(dev.PID(), &messages.Free{Id: 13, Handle: grant.Handle})
	Free(t, Must(dev.Buffer(Collect(t, p, 3)[12].(*messages.Allocated).Handle)).In(t))
	Refused(t, p, dev.PID(), &messages.GetStats{Id: 14, Budget: claim.Budget}, core.ErrClosed)
}

func TestAShareIsStoppedAndWatchedAsAnActorIs(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(32*MiB))
	share := Share(t, dev, "", 32*MiB, 0)
	require.NoError(t, dev.System().Root.StopFuture(share.PID()).Wait())
	Free(t, Alloc(t, dev, 32*MiB))
}
