package request

import (
	"context"
	"reflect"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestSetCopiesEveryField(t *testing.T) {
	from := Request{Size: 1, All: new(All), Pool: 2, Wait: true, Lazy: true, Passive: true, Resizes: 4, InPlace: true}
	Apply(&from, []Option{Zeroed(), AlignedTo(8), Tagged("old"), Tagged("new"), OwnedBy(new(actor.PID)), Priority(3), IfSpare(), Growable(5), OnStream(someStream{})})
	for field, value := range reflect.ValueOf(from).Fields() {
		require.False(t, value.IsZero(), "this test must set %s", field.Name)
	}
	var to Request
	to.Set(&from)
	require.Equal(t, from, to)
	require.Equal(t, "new", to.Note.Tag)
}

func TestOnlyAWithdrawalGetsAReason(t *testing.T) {
	err := Because(Withdrawn(core.ErrOutOfMemory), context.Canceled)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, Because(core.ErrClosed, context.Canceled), context.Canceled)
}

type someStream struct{}

func (someStream) Place() core.Place { return core.Place{} }
