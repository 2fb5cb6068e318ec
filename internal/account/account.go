// Package account holds a process to one total: the memory that its devices map, and its Go heap. It is a plain state machine, which
// is told the time and the figures of the runtime and the machine. Package process takes those readings, and carries out the decisions.
//
// The problem: devices are actors of their own, and a warm request must not ask anybody.
//
// The rule: each device is a Member with some credit, within which it works alone. To get more credit the device settles: it reports
// its Use, and is given new Terms. When there is too little, the other members are woken, and give back the credit that they do not use.
//
// For example, under a ceiling of 240 with a base of 10, device A has a credit of 200, of which 150 are cached pages. B asks for 100, and
// can have only 30. A is woken, drops pages, and settles for a credit of 110. Then B is woken, and gets its 100.
package account

import (
	"slices"
	"time"
)

// Unlimited is more than any memory, and can still be added to.
const Unlimited = 1 << 58

// Machine is what the process may use.
type Machine struct {
	Total    int64  // 0 turns the account off
	Source   string // where the total came from
	Capacity int64  // of the container, or RAM, whatever the program has set
	Free     int64  // what the machine and the container have left for anybody
}

// Account is the budget of one process. The zero Account is off.
type Account struct {
	machine         Machine
	mappedAtReading int64 // what the members had mapped when the machine was last read
	heap            heap
	collector       collector
	drain           drain
	members         []*Member
	cameBack        time.Time // when a member last had a block back
}

// Member is one device.
type Member struct {
	// Wake makes the device Settle soon. It must not wait, nor call the account.
	Wake func()

	use     Use       // as the member last reported it
	told    Terms     // as the member last heard them
	cleared int64     // the mapped bytes that the runtime's memory limit leaves room for
	short   int64     // the credit that the member wants and cannot have, or 0
	askedAt time.Time // when the member last began to wait for the others, or for a collection
	woken   bool      // Wake was called, and the member has yet to settle
	owes    bool      // another member is short, and this one has yet to give back what it can
	lowest  int64     // the member's least Use.Firm during a drain
	clearance
}

// Join adds a member, which has no credit until it settles.
func (a *Account) Join(m *Member) { a.members = append(a.members, m) }

// Leave removes a member that has given everything back, and reports whether that was the last member. freed is as in Use.
func (a *Account) Leave(m *Member, freed int64, now time.Time) (last bool) {
	m.told.Credit = 0
	a.Settle(m, Use{Freed: freed}, now)
	a.review()
	if a.drain.lastFell == m { // or the account would keep the device's books from the collector
		a.drain.lastFell = nil
	}
	a.members = slices.DeleteFunc(a.members, func(other *Member) bool { return other == m })
	return len(a.members) == 0
}

// Limit returns the Limit of the member's last Terms.
func (m *Member) Limit() int64 { return m.told.Limit }

func (m *Member) wake() {
	if !m.woken {
		m.woken = true
		m.Wake()
	}
}

// SetMachine follows a reading of the machine, or a change of the program's own setting.
func (a *Account) SetMachine(machine Machine) {
	changed := machine.Total != a.machine.Total || machine.Capacity != a.machine.Capacity
	a.machine, a.mappedAtReading = machine, a.sums().mapped
	if changed {
		for _, m := range a.members {
			m.wake()
		}
	}
	a.review()
}

// review wakes the members whose terms are out of date in a way that matters. While there is plenty of room, it wakes none.
func (a *Account) review() {
	if a.IsOff() {
		return
	}
	all := a.sums()
	for _, m := range a.members {
		keep := a.keep(m, all)
		hasRisen := m.told.Keep < min(keep-a.step(), m.use.Limit) && m.told.Credit > m.told.Keep/2
		indexMustGo := m.told.Index > 0 && a.indexMost(m, all) == 0
		if m.told.Credit > max(keep, 0) || hasRisen || indexMustGo || m.told.Tight || m.short > 0 {
			m.wake()
		}
	}
}

// IsOff reports that the account bounds nothing.
func (a *Account) IsOff() bool { return a.machine.Total <= 0 }

// ceiling leaves a twentieth for what nobody can count, such as the program's code and the kernel's tables.
func (a *Account) ceiling() int64 { return a.machine.Total - a.machine.Total/20 }

// most is what all the devices may have together, beside the heap that nobody has counted.
func (a *Account) most() int64 { return a.beside(a.heap.base()) }

// beside returns what a base of some size leaves to the devices. That is at least a hundredth of the total: a busy heap looks larger than
// it is, and to refuse small buffers would not save the process.
func (a *Account) beside(base int64) int64 { return max(a.ceiling()-base, a.machine.Total/100) }

// collectorsRoom is the room for garbage that requests leave free, unless their Terms are Waived.
func (a *Account) collectorsRoom() int64 {
	return max(min(max(a.heap.Live/5, leastRoom), a.most()/2), 0)
}

// mostWithSpare is most for memory that could be given back, such as a cache's. With less room, the collector would run many times as often.
func (a *Account) mostWithSpare() int64 {
	return a.most() - max(a.collectorsRoom(), a.machine.Total/10)
}

// step is how much a device may map before it must call Clear again.
func (a *Account) step() int64 { return min(max(a.machine.Total/256, 256<<10), 16<<20) }

// sums is the members' figures, added up.
type sums struct {
	credit, firm, mapped, cleared, counted int64
	sought                                 int64 // for each member, the larger of its credit and the credit that it wants
	needed                                 int64 // for each member, its Firm, or the credit that it wants if a request waits for that
	setAside, index                        int64
	short, owing, indexes                  int // counts of members
}

func (s *sums) add(m *Member, sign int64) {
	s.credit += sign * m.told.Credit
	s.firm += sign * m.use.Firm
	s.setAside += sign * m.use.SetAside
	s.mapped += sign * m.use.Mapped
	s.cleared += sign * m.cleared
	s.counted += sign * m.use.Counted
	s.sought += sign * max(m.told.Credit, m.short)
	s.needed += sign * m.use.Firm
	if m.short > 0 {
		s.short += int(sign)
	}
	if m.short > 0 && m.use.Lacks {
		s.needed += sign * (m.short - m.use.Firm)
	}
	if m.owes {
		s.owing += int(sign)
	}
	if m.use.Index > 0 {
		s.index += sign * m.use.Index
		s.indexes += int(sign)
	}
}

func (a *Account) sums() (all sums) {
	for _, m := range a.members {
		all.add(m, +1)
	}
	return all
}

func (s sums) without(m *Member) sums {
	s.add(m, -1)
	return s
}

// Figures is the state of the account, in bytes.
type Figures struct {
	Total, Ceiling int64 // 0 while it is off
	Source         string
	// These are the parts. Promised is what begun claims and shares' Min may yet take.
	Mapped, Counted, Promised, Base, Room int64
}

// Figures returns the account's state. Mapped may be behind by a step for each device.
func (a *Account) Figures() Figures {
	if a.IsOff() {
		return Figures{}
	}
	all := a.sums()
	f := Figures{Total: a.machine.Total, Ceiling: a.ceiling(), Source: a.machine.Source, Mapped: all.mapped, Counted: all.counted, Base: a.heap.base(), Room: a.collectorsRoom()}
	for _, m := range a.members {
		f.Promised += max(m.use.Firm-m.use.held(), 0)
	}
	return f
}
