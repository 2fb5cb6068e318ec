package account

import (
	"slices"
	"time"
)

// This file is the last resort for jobs that have claims on several devices.
//
// Each device lets its own claims finish in some order. But a job that holds memory on A while it waits on B can keep that order from
// ever being followed. So when nothing has come back for some time, and every job that holds memory on any device waits, one job that
// waits across devices fails. A job that merely is slow does not wait, so nobody fails because of it.

const stuckAfter = 2 * time.Second

// Jobs is the claims of one member, each named by the goroutine that first asked in it.
type Jobs struct {
	Holding []uint64
	Waiting []uint64 // oldest first
}

// judgeJobs asks a member for its jobs once all has been quiet, and names one of them as Stuck if no job can go on.
func (a *Account) judgeJobs(m *Member, now time.Time) {
	isQuiet := now.Sub(a.cameBack) >= stuckAfter
	m.told.WantJobs = isQuiet && len(a.members) > 1 && a.sums().short > 0
	if !m.told.WantJobs || m.short == 0 || m.use.Jobs == nil || now.Sub(m.use.Since) < stuckAfter {
		return
	}
	waits, holdsElsewhere := map[uint64]bool{}, map[uint64]bool{}
	for _, other := range a.members {
		if other.use.Jobs == nil && other.use.Firm > 0 {
			other.wake()
			return
		}
		if other.use.Jobs != nil {
			for _, job := range other.use.Jobs.Waiting {
				waits[job] = true
			}
		}
	}
	for _, other := range a.members {
		if other.use.Jobs == nil {
			continue
		}
		for _, job := range other.use.Jobs.Holding {
			if !waits[job] {
				return
			}
			holdsElsewhere[job] = holdsElsewhere[job] || other != m
		}
	}
	for _, job := range slices.Backward(m.use.Jobs.Waiting) {
		if holdsElsewhere[job] {
			m.told.Stuck, a.cameBack = job, now
			return
		}
	}
}

// LeastJob returns the size from which a claim must record its job, or 0 while none must. To find a goroutine's number is slow.
func (a *Account) LeastJob() int64 {
	if len(a.members) < 2 {
		return 0
	}
	return a.ceiling() / 1024
}
