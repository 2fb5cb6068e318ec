package callstack

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStackStartsAtItsCallerAndIsStoredOnce(t *testing.T) {
	var stacks [2]Stack
	for i := range stacks {
		stacks[i] = Caller()
	}
	require.Equal(t, stacks[0], stacks[1])
	require.NotEqual(t, stacks[0], Caller())
	require.Regexp(t, `^\S+\.`+t.Name()+`\n\t.*callstack_test.go:\d+\n`, new(Texts).Of(stacks[0]))
	require.Empty(t, Stack{}.String())
}
