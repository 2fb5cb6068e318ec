// Package process runs the one account of this process against the real runtime and machine. Package account has the rules.
//
// It keeps no goroutine. A timer reads the machine, a cleanup follows each collection, and a forced collection has a goroutine while
// it runs. All that ends with the last member.
package process

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/account"
)

// A change must be followed within two seconds, and a reading is most of what an idle device costs.
const readMachineEvery = 1750 * time.Millisecond

// machine has the methods of devices.Host that are not for users.
var machine = sync.OnceValue(func() host { return devices.Host().(host) })

type host interface {
	ReadMachine() (ram, total int64, source string, free int64)
	ProcessLimit() int64
	OnProcessLimit(changed func())
}

// the is all the state of this package. Its lock guards only sums, and is never held during a collection or the reading of a file.
var the struct {
	sync.Mutex
	account   account.Account
	steering  steering
	container account.Machine // the last reading, before SetProcessLimit is applied
	ram       int64
	watch     *watch    // nil while there is no member
	now       time.Time // the last reading of the real clock
}

// A watch is the timer and the cleanup, from the first member's Join to the last one's Leave.
type watch struct {
	timer   *time.Timer
	cleanup runtime.Cleanup
}

// InBubble reports whether a time was read in a bubble of testing/synctest, whose clock alone has no monotonic reading.
func InBubble(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal would ignore that reading

// lock also returns the time. In a bubble the real clock cannot be read, so the last reading stands in for it.
func lock() time.Time {
	now := time.Now()
	the.Lock()
	if !InBubble(now) {
		the.now = now
	}
	return the.now
}

// unlock first carries out the account's decisions: it sets the runtime's memory limit, and starts a collection that is due.
func unlock() {
	defer the.Unlock()
	leastJob.Store(the.account.LeastJob())
	if the.watch == nil || the.account.IsOff() {
		the.steering.release()
		return
	}
	the.steering.steer(the.account.MemoryLimit())
	if kind := the.account.BeginCollection(the.now); kind != account.None {
		go collect(kind)
	}
}

func collect(kind account.Collection) {
	if kind == account.Release {
		debug.FreeOSMemory()
	} else {
		runtime.GC()
	}
	now := lock()
	defer unlock()
	the.account.EndCollection(readHeap(), now)
}

func readMachine() {
	ram, total, source, free := machine().ReadMachine()
	lock()
	defer unlock()
	the.ram, the.container = ram, account.Machine{Total: total, Capacity: total, Source: source, Free: free}
	setMachine()
}

func followSetting() {
	lock()
	defer unlock()
	setMachine()
}

func setMachine() {
	m := the.container
	if setting := machine().ProcessLimit(); setting != 0 && setting < cmp.Or(m.Total, account.Unlimited) {
		m.Total, m.Source = max(setting, 0), "SetProcessLimit"
	}
	the.account.Observe(readHeap())
	the.account.SetMachine(m)
	the.steering.isStale = true
}

func (w *watch) tick() {
	readMachine()
	lock()
	defer unlock()
	if the.watch == w {
		w.timer.Reset(readMachineEvery)
	}
}

// afterCollection looks at the heap, and has itself called again after the next collection.
func afterCollection(w *watch) {
	lock()
	defer unlock()
	if the.watch == w {
		w.cleanup = runtime.AddCleanup(new(*int), afterCollection, w) // an object with a pointer shares its memory with no other
		the.account.Observe(readHeap())
		the.steering.isStale = true
	}
}

// Member is a device in the account. Its methods are safe for any goroutine, and are quick.
type Member struct {
	account.Member
	// RAM is the machine's, and Capacity the container's when the member joined.
	RAM, Capacity int64
}

// Join adds a member, which must Leave. wake is as in account.Member.
func Join(wake func()) *Member {
	readMachine()
	lock()
	defer unlock()
	m := &Member{account.Member{Wake: wake}, the.ram, the.container.Capacity}
	the.account.Join(&m.Member)
	if the.watch == nil {
		w := new(watch)
		w.timer, w.cleanup = time.AfterFunc(readMachineEvery, w.tick), runtime.AddCleanup(new(*int), afterCollection, w)
		the.watch = w
		machine().OnProcessLimit(followSetting)
		setMachine() // in case the setting has changed meanwhile
	}
	return m
}

// Leave is for a member that has given everything back. freed is as in account.Use.
func (m *Member) Leave(freed int64) {
	now := lock()
	defer unlock()
	if the.account.Leave(&m.Member, freed, now) {
		the.watch.timer.Stop()
		the.watch.cleanup.Stop()
		the.watch = nil
	}
}

// Settle calls Account.Settle. In a bubble nothing may wait for the account, since a wake-up from outside the bubble is fatal.
func (m *Member) Settle(use *account.Use) account.Terms {
	now := lock()
	defer unlock()
	if InBubble(time.Now()) {
		return the.account.Exempt(&m.Member, *use, now)
	}
	if use.Want > m.Limit() { // before anybody is refused, make sure that no collection has been missed
		the.account.Observe(readHeap())
	}
	return the.account.Settle(&m.Member, *use, now)
}

// Clear calls Account.Clear.
func (m *Member) Clear(mapped, size int64, onHeap bool) (cleared int64, ok bool) {
	if InBubble(time.Now()) {
		return mapped, true
	}
	now := lock()
	defer unlock()
	if the.account.MustObserve(size, onHeap) {
		the.account.Observe(readHeap())
	}
	return the.account.Clear(&m.Member, mapped, size, onHeap, now)
}

// Figures calls Account.Figures.
func Figures() account.Figures {
	the.Lock()
	defer the.Unlock()
	return the.account.Figures()
}

var leastJob atomic.Int64

// LeastJob returns Account.LeastJob without taking the lock, and account.Unlimited in place of 0.
func LeastJob() int64 { return cmp.Or(leastJob.Load(), account.Unlimited) }
