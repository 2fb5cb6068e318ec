// Package seeded makes property tests repeatable. Imported for its effect, it gives rapid a fixed seed, so that CI always tries the
// same cases. The flag -rapid.seed still wins, and -rapid.seed=0 picks one at random.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // defines the flag
)

func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}
