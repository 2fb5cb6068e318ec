package devices

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/testdata/platform"
)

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
	platform.SkipUnderQEMU(t, "advice on core dumps and huge pages does not reach the kernel")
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
