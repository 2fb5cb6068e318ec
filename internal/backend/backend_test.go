package backend

import (
	"testing"

	"github.com/stretchr/testify/require"
)

type numberedChild struct {
	Child
	number int
}

func TestChildrenKeepTheOrderOfTheirArrival(t *testing.T) {
	var children Children
	var want []Child
	for number := range 20 {
		children.Add(numberedChild{number: number})
		want = append(want, numberedChild{number: number})
	}
	children.Remove(want[0])
	require.Equal(t, want[1:], children.List())
}
