package owners_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/owners"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestAMovedPrivateFieldIsAClearErrorAndFreesNothing(t *testing.T) {
	for _, move := range []struct{ field, instead string }{
		{"p", "gone"}, {"dead", "gone"}, {"mailbox", "gone"}, {"invoker", "gone"}, {"self", "gone"},
		// These exist, with another type.
		{"p", "Id"}, {"dead", "mailbox"}, {"mailbox", "dead"}, {"invoker", "dispatcher"}, {"self", "props"},
	} {
		t.Run(move.field+" as "+move.instead, func(t *testing.T) {
			owners.MoveField(t, move.field, move.instead)
			OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
				owner, b := dev.System().Root.Spawn(idle), Alloc(t, dev, 1)
				for _, err := range []error{ErrorOf(dev.Alloc(Background, 1, actors.OwnedBy(owner))), ErrorOf(b.Give(owner))} {
					require.ErrorIs(t, err, core.ErrInvalid)
					require.ErrorContains(t, err, "this version of Proto.Actor")
					require.ErrorContains(t, err, "no field "+move.instead)
				}
				require.NoError(t, dev.System().Root.StopFuture(owner).Wait())
				synctest.Wait()
				require.NoError(t, b.Free()) // ErrFreed, had the owner taken it
			})
		})
	}
}

// The owner is certain without the moved field, so the error must not reach the registry, which would take it for the owner's end.
func TestAMovedFieldOfANamesakeDoesNotEndTheOwner(t *testing.T) {
	owners.MoveField(t, "self", "gone")
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		other := QuietSystem()
		owner := Must(other.Root.SpawnNamed(idle, "worker")).In(t)
		other.Root.Send(owner, "now the PID knows its actor")
		namesake := Must(dev.System().Root.SpawnNamed(idle, "worker")).In(t)
		b := Alloc(t, dev, 1, actors.OwnedBy(owner))

		require.NoError(t, dev.System().Root.StopFuture(namesake).Wait())
		synctest.Wait()
		require.True(t, b.HasMemory())
		require.NoError(t, other.Root.StopFuture(owner).Wait())
		synctest.Wait()
		require.False(t, b.HasMemory())
	})
}
