package devices

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
)

func TestCgroupLimitIsTheLowestOnThePath(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"none":      {nil, math.MaxInt64},
		"unlimited": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"}, math.MaxInt64},
		"version 2, on the parent": {map[string]string{
			"proc/self/cgroup":             "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max": "900\n",
			"sys/fs/cgroup/a/memory.max":   "500\n",
		}, 500},
		"version 1, in a container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/x\n4:memory:/docker/1f\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "700\n",
		}, 700},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		require.Equal(t, c.want, cgroupLimit(root), name)
	}
}

// flagsAt gives the protection and the flags of this process's mapping around an address.
func flagsAt(t *testing.T, addr uintptr) (flags []string) {
	text, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	var low, high uintptr
	for line := range strings.Lines(string(text)) {
		var from, to uintptr
		if n, _ := fmt.Sscanf(line, "%x-%x", &from, &to); n == 2 {
			low, high = from, to
		} else if strings.HasPrefix(line, "VmFlags:") && low <= addr && addr < high {
			return strings.Fields(line)
		}
	}
	return nil
}

func TestOnlyWhatIsCommittedIsWritableAndHugePagesAreOptIn(t *testing.T) {
	_, err := os.Stat("/sys/kernel/mm/transparent_hugepage")
	for flag, d := range map[string]Device{"nh": Host(), "hg": Host(WithHugePages())} {
		pager := d.(Pager)
		region, reserveErr := pager.Reserve(1 << 30)
		require.NoError(t, reserveErr)
		require.Zero(t, region.Addr%uintptr(pager.PageSize()))
		require.NoError(t, pager.Commit(core.Block{Addr: region.Addr, Size: pager.PageSize()}))
		used, unused := flagsAt(t, region.Addr), flagsAt(t, region.Addr+8<<20)
		require.True(t, slices.Contains(used, "wr") && !slices.Contains(used, "dd"), used)
		require.True(t, !slices.Contains(unused, "wr") && slices.Contains(unused, "dd"), unused)
		require.True(t, err != nil || slices.Contains(used, flag), used)
		require.NoError(t, d.Close())
	}
}

func TestLockedPagesGoBack(t *testing.T) {
	h := Host().(*host)
	defer h.Close()
	b, err := h.Alloc(h.PageSize())
	require.NoError(t, err)
	if err := unix.Mlock(bytesOf(b)); err != nil {
		t.Skip(err)
	}
	bytesOf(b)[0] = 1
	require.NoError(t, h.Decommit(b))
	require.Zero(t, bytesOf(b)[0])
}
