package leaktest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestLeaktestGroupsLeaksByTheUsersLine(t *testing.T) {
	t.Parallel()
	test := &RecordingTest{TB: t}
	dev := leaktest.Device(test, devices.Host())
	var where string
	var lost []actors.Buffer
	for range 3 {
		lost, where = append(lost, Must(dev.TryAlloc(100, actors.Tagged("lost"))).In(t)), Here()
	}
	require.Regexp(t, `3 x 100 bytes on host:0, tagged "lost"\n  allocated at\n.*TestLeaktestGroups.*\n\s+\Q`+where+`\E`, test.Finish())
	Free(t, lost...)
}
