// Package interleave runs real code through the interleavings of its atomic operations. Rerun builds a package with this one in place
// of sync and sync/atomic, and each operation then lets Explore choose who goes next. Go's atomics are sequentially consistent, so that
// is all that could happen.
package interleave

import (
	"encoding/json"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/testdata/platform"
)

// pause is nil outside a thread.
var pause func()

// Step is a point at which another thread may run.
func Step() {
	if pause != nil {
		pause()
	}
}

// Explore runs the threads that setUp gives in every order with at most so many preemptions, and then check. It gives the number of
// orders, and the first error.
func Explore(preemptions int, setUp func() (threads []func(), check func() error)) (orders int, _ error) {
	type choice struct{ taken, of int }
	var path []choice
	for {
		threads, check := setUp()
		var running []func() (struct{}, bool)
		for _, thread := range threads {
			next, _ := iter.Pull(func(yield func(struct{}) bool) {
				var own func()
				own = func() {
					yield(struct{}{})
					pause = own
				}
				pause = own
				thread()
			})
			if _, more := next(); more { // up to its first operation
				running = append(running, next)
			}
		}
		for depth, left, isFree := 0, preemptions, true; len(running) > 0; depth++ {
			if depth == len(path) {
				path = append(path, choice{of: 1})
				if isFree || left > 0 {
					path[depth].of = len(running)
				}
			}
			taken := path[depth].taken
			if taken != 0 && !isFree {
				left--
			}
			running[0], running[taken] = running[taken], running[0]
			_, more := running[0]()
			if isFree = !more; isFree {
				running = running[1:]
			}
		}
		pause = nil
		orders++
		if err := check(); err != nil {
			return orders, err
		}
		for len(path) > 0 && path[len(path)-1].taken+1 == path[len(path)-1].of {
			path = path[:len(path)-1]
		}
		if len(path) == 0 {
			return orders, nil
		}
		path[len(path)-1].taken++
	}
}

// Rerun runs the tests with the tag interleave in the current package, after replacing old by new in one of its files. Those that are
// named import this package for their atomics.
func Rerun(t *testing.T, files []string, old, new string) (output string, passed bool) {
	const self = `"github.com/allot/allot/internal/testdata/interleave"`
	rewrite := strings.NewReplacer(`"sync/atomic"`, "atomic "+self, `"sync"`, "sync "+self)
	overlay, dir, replaced := map[string]string{}, t.TempDir(), old == ""
	for _, name := range files {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		replaced = replaced || strings.Contains(string(text), old)
		overlay[name] = filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(overlay[name], []byte(strings.Replace(rewrite.Replace(string(text)), old, new, 1)), 0o600))
	}
	require.True(t, replaced, "the code no longer has %q", old)
	config, _ := json.Marshal(map[string]map[string]string{"Replace": overlay})
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), config, 0o600))
	out, err := platform.Go(t, "test", "-v", "-vet=off", "-tags=interleave", "-overlay", filepath.Join(dir, "overlay.json"), "-run=Interleavings$", ".").CombinedOutput()
	return string(out), err == nil
}
