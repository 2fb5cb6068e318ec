package request

import (
	"context"
	"math/bits"
	"reflect"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

func everyOption(t *testing.T) Options {
	all := Options{
		Given: EveryKind, Zeroed: true, Uninitialized: true, Spare: true, Count: ledger.NativeCount, Alignment: 8, Priority: 3, Most: 5, Tag: "tag",
		Owner: actor.NewPID("node", "owner"), Stream: someStream{},
	}
	for field, value := range reflect.ValueOf(all).Fields() {
		require.False(t, value.IsZero(), "this test must set %s", field.Name)
	}
	require.Equal(t, reflect.TypeOf(all).NumField()-1, bits.OnesCount(uint(EveryKind)), "each field needs a Kind")
	require.Len(t, fieldNames, bits.OnesCount(uint(EveryKind))+1, "Counts has two names, and each other Kind one")
	return all
}

func TestDefaultsFillInEveryOptionThatWasNotGiven(t *testing.T) {
	defaults := everyOption(t)
	defaults.Count = ledger.NoCount
	var o Options
	o.Complete(&defaults)
	require.Equal(t, defaults, o)

	o = Options{}
	Apply(&o, []Option{Choose(Priority, Options{}), Choose(Tagged, Options{Tag: "old"}), Choose(Tagged, Options{Tag: "new"})})
	o.Complete(&defaults)
	require.Zero(t, o.Priority)
	require.Equal(t, "new", o.Tag)

	o = Options{Given: Counts, Count: ledger.HeapCount}
	o.Complete(&defaults)
	require.NoError(t, o.Check(core.Place{}), "a count takes no default that is about bytes")
}

func TestEveryOptionCrossesEveryMessage(t *testing.T) {
	all := everyOption(t)
	all.Stream = nil
	for _, sent := range []Options{{}, all, {Given: EveryKind, Alignment: 1}} {
		for _, m := range []Message{
			new(messages.Alloc), new(messages.AllocAll), new(messages.Claim), new(messages.Request), new(messages.RequestAll), new(messages.Reserve),
		} {
			require.Equal(t, sent, OptionsOf(WithOptions(m, &sent)), "%T", m)
		}
	}
}

func TestOnlyAWithdrawalGetsAReason(t *testing.T) {
	err := Because(Withdrawn(core.ErrOutOfMemory), context.Canceled)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, Because(core.ErrClosed, context.Canceled), context.Canceled)
}

type someStream struct{}

func (someStream) Place() core.Place { return core.Place{} }
func (someStream) Name() string      { return "" }
