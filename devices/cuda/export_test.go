package cuda

import (
	"testing"
	"time"
)

// LosePatience has errors count as lasting after a few tries. Call it before any card is opened.
func LosePatience(t *testing.T) {
	before := patience
	patience = 5 * time.Millisecond
	t.Cleanup(func() { patience = before })
}
