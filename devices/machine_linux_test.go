package devices

import (
	"math"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

type files map[string]string

func (f files) into(root fstest.MapFS) fstest.MapFS {
	for path, text := range f {
		root[path] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestTheTotalIsTheLeastLimit(t *testing.T) {
	const ram, unknown = 10_000, math.MaxInt64
	const self, mounts, v1, v2 = "proc/self/cgroup", "proc/self/mountinfo", "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files  files
		total  int64
		source string
		free   int64
	}{
		"no files":  {nil, ram, "RAM", unknown},
		"above RAM": {files{self: "0::/", v2 + "memory.max": "20000", "proc/meminfo": "MemFree: 1 kB\nMemAvailable:    2 kB"}, ram, "RAM", 2048},
		"a parent":  {files{self: "0::/a/b", v2 + "a/b/memory.max": "900", v2 + "a/memory.max": "500"}, 500, "memory.max", unknown},
		"memory.high, with tmpfs in the cache": {files{
			self: "0::/", v2 + "memory.max": "900", v2 + "memory.high": "800", v2 + "memory.current": "700",
			v2 + "memory.stat": "file 500\nshmem 200\ninactive_file 100\nactive_file 200",
		}, 800, "memory.high", 400},
		"a fuller parent": {files{
			self: "0::/a", v2 + "a/memory.max": "500", v2 + "memory.max": "900", v2 + "memory.current": "950", v2 + "memory.stat": "anon 950",
		}, 500, "memory.max", 0},
		"version 1": {files{self: "5:cpu:/x\n4:memory:/docker/1f\n0::/", v1 + "memory.limit_in_bytes": "700"}, 700, "memory.limit_in_bytes", unknown},
		"a hidden parent": {files{
			self: "4:memory:/docker/1f", v1 + "memory.limit_in_bytes": "9223372036854771712", v1 + "memory.usage_in_bytes": "300",
			v1 + "memory.stat": "hierarchical_memory_limit 600\ntotal_inactive_file 100",
		}, 600, inheritedLimit, 400},
		"mounted elsewhere": {files{
			self: "4:cpu,memory:/pod/app", "my groups/app/memory.limit_in_bytes": "300", "other/memory.limit_in_bytes": "1",
			mounts: `1 0 0:1 /pod /my\040groups rw shared:1 - cgroup cgroup rw,cpu,memory` + "\n2 0 0:1 /po /other rw - cgroup cgroup rw,memory",
		}, 300, "memory.limit_in_bytes", unknown},
	} {
		reader := machineReader{root: c.files.into(fstest.MapFS{})}
		require.Equal(t, machine{ram, c.total, c.source, c.free}, reader.read(ram), name)
	}
	for _, text := range []string{"max", "", "0", "-5", "12 monkeys", "99999999999999999999"} {
		bad := files{
			self: "0::/\n4:memory:/\n" + text, mounts: text, "proc/meminfo": "MemAvailable: none",
			v2 + "memory.max": text, v1 + "memory.limit_in_bytes": text, v1 + "memory.stat": inheritedLimit + " " + text,
		}
		reader := machineReader{root: bad.into(fstest.MapFS{})}
		require.Equal(t, onlyRAM(ram), reader.read(ram), text)
	}
}

func TestAReadingFollowsAResizeAndAMove(t *testing.T) {
	root := files{"proc/self/cgroup": "0::/a", "proc/self/mountinfo": "1 0 0:1 / /g rw - cgroup2 none rw"}.into(fstest.MapFS{})
	reader := machineReader{root: root}
	totalAfter := func(change files) int64 {
		change.into(root)
		return reader.read(1000).total
	}
	require.EqualValues(t, 500, totalAfter(files{"g/a/memory.max": "500"}))
	require.EqualValues(t, 700, totalAfter(files{"g/a/memory.max": "700"}))
	require.EqualValues(t, 900, totalAfter(files{"g/b/memory.max": "900", "proc/self/cgroup": "0::/b"}))
}
