package process

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"slices"

	"github.com/allot/allot/internal/account"
)

// This file reads the Go runtime, and sets its memory limit. It is used under the package's lock.

var samples = []metrics.Sample{
	{Name: "/gc/cycles/total:gc-cycles"},
	{Name: "/gc/heap/live:bytes"},
	{Name: "/memory/classes/heap/objects:bytes"},
	{Name: "/memory/classes/heap/free:bytes"},
	{Name: "/memory/classes/heap/released:bytes"},
	{Name: "/memory/classes/total:bytes"},
}

func readHeap() account.Heap {
	metrics.Read(samples)
	bytes := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	live, objects, free, released, total := bytes(1), bytes(2), bytes(3), bytes(4), bytes(5)
	return account.Heap{Cycle: samples[0].Value.Uint64(), Live: live, Objects: objects, Retained: total - released, Overhead: total - released - free - objects}
}

// The runtime has one memory limit, which the user may set too. A user may also save one of our values, set another for a while, and
// put ours back. So each of our values ends in a mark, and in the number of the user's limit that it stood for.
const (
	mark, markBits = 0xa110, 16
	usersKept      = 16
	ourUnit        = usersKept << markBits // 1 MiB
)

// steering keeps the runtime's memory limit at the lower of ours and the user's.
type steering struct {
	users    [usersKept]int64 // the user's latest limits
	next     int              // the index in users that the next new limit replaces
	isActive bool
	wanted   int64 // as of the last call of steer
	isStale  bool  // the user may have set a limit since
}

// usersLimit gives the user's limit that a value of the runtime's stands for.
func (s *steering) usersLimit(value int64) int64 {
	if users := s.users[value%ourUnit>>markBits]; value%(1<<markBits) == mark && users > 0 {
		return users
	}
	return value
}

// valueFor returns the limit to give the runtime: the user's, or wanted with our mark if that is lower.
func (s *steering) valueFor(users, wanted int64) int64 {
	if users <= wanted {
		return users
	}
	number := slices.Index(s.users[:], users)
	if number < 0 {
		number, s.next = s.next, (s.next+1)%usersKept
		s.users[number] = users
	}
	return min(max(wanted/ourUnit-1, 0)*ourUnit+int64(number)<<markBits+mark, users)
}

func (s *steering) steer(wanted int64) {
	if s.isActive && !s.isStale && wanted/ourUnit == s.wanted/ourUnit {
		return
	}
	s.isActive, s.isStale, s.wanted = true, false, wanted
	s.set(wanted)
}

// release puts the user's limit back.
func (s *steering) release() {
	if s.isActive {
		s.isActive = false
		s.set(math.MaxInt64)
	}
}

func (s *steering) set(wanted int64) {
	// The user may set a limit between our reading and our writing. Then the writing shows that, and we go again.
	seen := debug.SetMemoryLimit(-1)
	for expected := seen; ; {
		value := s.valueFor(s.usersLimit(seen), wanted)
		if value == expected {
			return
		}
		found := debug.SetMemoryLimit(value)
		if found == expected {
			return
		}
		seen, expected = found, value
	}
}
