package account

import "time"

// This file keeps one device's small requests from starving another's large one.
//
// When one member has waited while the others' memory has come and gone, it becomes the head of a drain: the others are held to what
// leaves the head room. That goes by windows, as a drain within a device does. After a window in which too little came back, there is a
// rest, and the next window is longer.

const (
	firstWindow, longestWindow = 100 * time.Millisecond, 1600 * time.Millisecond
	windowsInARest             = 8
	// A member that has no waiter may take this much above the least that it has had in the drain.
	lane = 1 << 20
)

type drain struct {
	head     *Member // the member that room is gathered for, or nil
	window   time.Duration
	ends     time.Time // of the window, or of the rest
	goal     int64     // what the head is short of must fall to this in the window
	lastFall time.Time // when a member's Firm last fell
	lastFell *Member
}

func (d *drain) noteFall(m *Member, now time.Time) { d.lastFall, d.lastFell = now, m }

// bound gives a member's limit, less what is being gathered for another.
func (d *drain) bound(a *Account, m *Member, limit int64) int64 {
	if d.head == nil || d.head == m || m.use.Begun || m.use.Try {
		return limit
	}
	beside := a.most() - a.collectorsRoom() - a.sums().without(m).sought
	if m.use.Lacks {
		return min(limit, beside)
	}
	return min(limit, max(beside, m.lowest+lane))
}

// follow begins, continues or ends a drain for the member that has just settled.
func (d *drain) follow(a *Account, m *Member, now time.Time) {
	missing, waits := m.short-m.told.Limit, m.short > 0 && !m.use.Since.IsZero()
	switch {
	case d.head != nil && d.head != m || m.use.Attempt:
	case d.head == m && !waits && m.use.Want == 0: // the head was served
		d.head, d.window, d.ends = nil, 0, now
		a.review()
	case now.Before(d.ends):
	case d.head == m && missing > d.goal: // the window has failed
		d.head, d.window, d.ends = nil, min(2*d.window, longestWindow), now.Add(windowsInARest*d.window)
		a.review()
	case d.head == m: // the window has worked, so another follows
		d.ends, d.goal = now.Add(d.window), missing*3/4
	case waits && now.Sub(m.use.Since) >= firstWindow && d.lastFell != m && d.lastFall.After(m.use.Since) && missing <= a.sums().without(m).firm:
		d.head, d.window = m, max(d.window, firstWindow)
		d.ends, d.goal = now.Add(d.window), missing*3/4
		for _, other := range a.members {
			other.lowest = other.use.Firm
		}
		a.review()
	}
}
