package device

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
)

func TestARetryThatCrashesIsAnswered(t *testing.T) {
	for name, crash := range map[string]func(){"panic": func() { panic("a bad gauge") }, "Goexit": runtime.Goexit} {
		turns := make(chan func())
		r := room{source: &source{post: func(turn func()) { turns <- turn }}}
		r.terms.Pending = true
		attempts, answers := 0, []error(nil)
		r.retryWhilePending(func() error {
			attempts++
			if attempts > 1 {
				crash()
			}
			return core.ErrOutOfMemory
		}, func(err error) { answers = append(answers, err) })

		_ = fault.Shield(core.Place{}, func() error { // as the mailbox does, which has nobody to give the error to
			(<-turns)()
			return nil
		})
		require.Len(t, answers, 1, name)
		require.ErrorIs(t, answers[0], core.ErrDevice, name)
	}
}
