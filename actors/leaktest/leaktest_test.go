package leaktest_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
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

func TestWithNoTestTheDeviceIsZero(t *testing.T) {
	require.Equal(t, new(actors.Device), leaktest.Device(nil, devices.Host()))
	require.Equal(t, new(actors.Device), leaktest.Device(nil, nil))
}

func TestMainExitsWithAnErrorForANilArgument(t *testing.T) {
	switch os.Getenv("LEAKTEST_NIL") {
	case "m":
		leaktest.Main(nil)
	case "option":
		leaktest.Main(new(testing.M), nil)
	}
	for _, argument := range []string{"m", "option"} {
		child := platform.Command(os.Args[0], "-test.run="+t.Name())
		child.Env = append(os.Environ(), "LEAKTEST_NIL="+argument)
		out, err := child.CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), core.ErrInvalid.Error())
	}
}
