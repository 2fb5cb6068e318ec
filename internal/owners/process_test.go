package owners

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProtoActorStillHasTheFieldsThatWeRead(t *testing.T) { require.True(t, fieldsAreKnown) }
