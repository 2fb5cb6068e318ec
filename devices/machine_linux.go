package devices

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// This file reads how much memory Linux lets this process have.
//
// The problem: the process's cgroup and each of its ancestors may set a limit, in one of two versions, and change it at any time. A
// container sees only some of their folders.
//
// The rule: read every folder that can be seen, and take the least. A file that is missing or makes no sense sets no limit.
//
// For example, in the cgroup /pod/app, a memory.max of 512M on app and a memory.high of 256M on pod make a total of 256M.

// A cgroupVersion has the names that differ between the two versions.
type cgroupVersion struct {
	usualMount string
	limits     []string // files
	usage      string   // a file
	// The lines of memory.stat for the file cache that the kernel can drop. Unlike "file" and "cache", they leave out tmpfs.
	activeCache, inactiveCache string
}

var (
	cgroupV1 = &cgroupVersion{"/sys/fs/cgroup/memory", []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_active_file", "total_inactive_file"}
	cgroupV2 = &cgroupVersion{"/sys/fs/cgroup", []string{"memory.max", "memory.high"}, "memory.current", "active_file", "inactive_file"}
)

// In version 1, this line of memory.stat has the least limit of all ancestors, even of those that cannot be seen.
const inheritedLimit = "hierarchical_memory_limit"

// Version 1 writes "no limit" as a number above this.
const mostLimit = 1 << 62

type cgroup struct {
	*cgroupVersion
	dir string
}

// A machineReader remembers where the cgroups are, because the list of mounts can be long and slow to read.
type machineReader struct {
	root fs.FS

	mu         sync.Mutex
	membership string   // the text of /proc/self/cgroup for which cgroups was found
	cgroups    []cgroup // each before its parent
}

var thisMachine = machineReader{root: os.DirFS("/")}

func readMachine() machine {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // 0 on failure, which SpawnDevice reports
	return thisMachine.read(int64(system.Totalram) * int64(system.Unit))
}

func (r *machineReader) read(ram int64) machine {
	m := onlyRAM(ram)
	if kiB, ok := numberAfter(r.text("/proc/meminfo"), "MemAvailable:"); ok && kiB < mostLimit>>10 {
		m.free = kiB << 10
	}
	hasInherited := false
	for _, group := range r.findCgroups() {
		least := int64(mostLimit)
		keepTo := func(source string, limit int64) {
			if limit == 0 {
				return
			}
			least = min(least, limit)
			if limit < m.total {
				m.total, m.source = limit, source
			}
		}
		for _, name := range group.limits {
			limit, _ := number(r.text(group.dir, name))
			keepTo(name, limit)
		}
		// memory.stat is the slowest file, so read it only where it can tell something new.
		wantsInherited := group.cgroupVersion == cgroupV1 && !hasInherited
		if least == mostLimit && !wantsInherited {
			continue
		}
		stat := r.text(group.dir, "memory.stat")
		if limit, ok := numberAfter(stat, inheritedLimit); ok && wantsInherited {
			keepTo(inheritedLimit, limit)
			hasInherited = true
		}
		if least < mostLimit {
			m.free = min(m.free, r.freeIn(group, least, stat))
		}
	}
	return m
}

// freeIn gives what a cgroup could still take under its limit, if the kernel dropped its file cache.
func (r *machineReader) freeIn(group cgroup, limit int64, stat string) int64 {
	used, ok := number(r.text(group.dir, group.usage))
	if !ok || stat == "" {
		return math.MaxInt64
	}
	for _, name := range []string{group.activeCache, group.inactiveCache} {
		cache, _ := numberAfter(stat, name)
		used = max(used-cache, 0)
	}
	return max(limit-used, 0)
}

// findCgroups gives the folders of the process's memory cgroups and their ancestors. It looks again when the process has been moved.
func (r *machineReader) findCgroups() []cgroup {
	membership := r.text("/proc/self/cgroup")
	r.mu.Lock()
	defer r.mu.Unlock()
	if membership == r.membership {
		return r.cgroups
	}
	mounts := r.text("/proc/self/mountinfo")
	var found []cgroup
	for line := range strings.Lines(membership) { // such as "4:memory:/pod/app" in version 1, or "0::/pod/app" in version 2
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) < 3:
		case fields[1] == "":
			found = append(found, cgroupV2.ancestry(fields[2], mounts)...)
		case listsMemory(fields[1]):
			found = append(found, cgroupV1.ancestry(fields[2], mounts)...)
		}
	}
	if mounts != "" { // or it was a guess, and the next reading tries again
		r.membership, r.cgroups = membership, found
	}
	return found
}

// ancestry gives the folder of the named cgroup, and those above it as far as they are mounted.
func (v *cgroupVersion) ancestry(name, mounts string) (found []cgroup) {
	top, below := v.locate(name, mounts)
	for below = path.Clean("/" + below); below != "/"; below = path.Dir(below) {
		found = append(found, cgroup{v, path.Join(top, below)})
	}
	return append(found, cgroup{v, top})
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// locate gives the mount that shows the most ancestors of the named cgroup, or else the usual one, and the path from there.
func (v *cgroupVersion) locate(name, mounts string) (top, below string) {
	top, below = v.usualMount, name
	longest := 0
	for line := range strings.Lines(mounts) { // such as "40 36 0:36 /pod /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
		before, after, _ := strings.Cut(line, " - ")
		place, system := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(system) < 3 {
			continue
		}
		isV1 := system[0] == "cgroup" && listsMemory(system[2])
		isV2 := system[0] == "cgroup2"
		if v == cgroupV1 && !isV1 || v == cgroupV2 && !isV2 {
			continue
		}
		mounted := strings.TrimSuffix(unescapeMount.Replace(place[3]), "/")
		rest, isAbove := strings.CutPrefix(name+"/", mounted+"/")
		if isAbove && len(rest) >= longest {
			top, below, longest = unescapeMount.Replace(place[4]), rest, len(rest)
		}
	}
	return top, below
}

func listsMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// text is empty for a file that cannot be read.
func (r *machineReader) text(parts ...string) string {
	text, err := fs.ReadFile(r.root, strings.TrimPrefix(path.Join(parts...), "/"))
	if err != nil {
		return ""
	}
	return string(text)
}

// number gives 0 and false for all but a number that is not negative.
func number(text string) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || n < 0 {
		return 0, false
	}
	return n, true
}

// numberAfter gives the number on the line that starts with a name.
func numberAfter(text, name string) (int64, bool) {
	for line := range strings.Lines(text) {
		if rest, found := strings.CutPrefix(line, name+" "); found {
			return number(strings.TrimSuffix(strings.TrimSpace(rest), "kB"))
		}
	}
	return 0, false
}
