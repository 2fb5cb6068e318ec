package devices

import (
	"math"
	"sync/atomic"
)

// This file is what the actors ask Host about the whole process: the user's setting, and what the machine allows.

var (
	processLimit   atomic.Int64
	onProcessLimit atomic.Pointer[func()]
)

// SetProcessLimit sets what the whole process may use, and gives the setting before. 0, the default, is the container's limit, or
// RAM, and a setting above those does not raise them. A negative value turns the process's budget off, and leaves the collector
// alone. Any goroutine may call it, at any time.
func SetProcessLimit(bytes int64) (previous int64) {
	previous = processLimit.Swap(bytes)
	if changed := onProcessLimit.Load(); changed != nil && *changed != nil {
		(*changed)()
	}
	return previous
}

// ProcessLimit gives the setting of SetProcessLimit.
func (*host) ProcessLimit() int64 { return processLimit.Load() }

// OnProcessLimit replaces the process's one hook, or removes it for nil. SetProcessLimit calls it after storing the setting, with no
// lock held, so calls of it may overlap.
func (*host) OnProcessLimit(changed func()) { onProcessLimit.Store(&changed) }

// ReadMachine reads the machine's memory afresh, since a container can be resized. Any goroutine may call it.
func (*host) ReadMachine() (ram, total int64, source string, free int64) {
	m := readMachine()
	return m.ram, m.total, m.source, m.free
}

// A machine is one reading of the memory that the system gives this process.
type machine struct {
	ram    int64
	total  int64  // the least of RAM and the cgroups' limits
	source string // which of those the total is, for users
	free   int64  // what could still be used without swapping or a kill; math.MaxInt64 if unknown
}

// onlyRAM is a machine of which nothing else is known.
func onlyRAM(ram int64) machine {
	return machine{ram: ram, total: ram, source: "RAM", free: math.MaxInt64}
}
