package node

// This file bounds the frames that a node has in memory for the transfers that it serves.
//
// The problem: with a window for each connection, the server's memory grows with its clients. With one window for all, a few
// stalled clients stop the others.
//
// The rule: a frame needs a place. Each direction of a connection has one place of its own, so it always moves. It may borrow from
// the node's shared places for as long as it has fewer than four times as many as are still free. Its transfers split those evenly.
// Once hardly any are free, frames in own places are small, so that one more connection costs little.
//
// Example: one busy connection gets 32 of the 40 shared places. If it stalls, a second gets 7. If both move, each settles near 18.

import (
	"context"
	"sync"
)

const (
	sharedPlaces = 40
	// A flow may have this many shared places for each that is free.
	greed = 4
	// With fewer free places than this, the room is crowded.
	fewPlaces = 4
)

// A room has the shared places of a node. The zero room is ready.
type room struct {
	mu       sync.Mutex // also guards its accounts and users
	borrowed int
	accounts map[flow]*account
}

// A flow is the reads, or the writes, of one connection.
type flow struct {
	connection uint64
	method     string
}

// An account is what one flow has. It lasts while the flow has a transfer.
type account struct {
	users, borrowed int
	own             chan struct{} // holds a token while a read has the flow's own place. For writes the client keeps count
}

// A user is one transfer.
type user struct {
	room     *room
	flow     flow
	account  *account
	borrowed int
	holdsOwn bool
	gaveBack chan struct{}
}

// enter begins a transfer, which must leave.
func (r *room) enter(f flow) *user {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.accounts == nil {
		r.accounts = map[flow]*account{}
	}
	a := r.accounts[f]
	if a == nil {
		a = &account{own: make(chan struct{}, 1)}
		r.accounts[f] = a
	}
	a.users++
	return &user{room: r, flow: f, account: a, gaveBack: make(chan struct{}, 1)}
}

func (r *room) isCrowded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return sharedPlaces-r.borrowed < fewPlaces
}

// borrow takes up to most shared places, and gives their number. It does not wait.
func (u *user) borrow(most int) (taken int) {
	r, a := u.room, u.account
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; taken < most; taken++ {
		allowed := greed * (sharedPlaces - r.borrowed)
		if a.borrowed >= allowed || u.borrowed*a.users >= allowed {
			break
		}
		u.count(+1)
	}
	return taken
}

func (u *user) count(change int) {
	u.borrowed += change
	u.account.borrowed += change
	u.room.borrowed += change
}

// awaitPlace takes one place for a read: a shared one, or else its flow's own. It gives the size that the frame may have.
func (u *user) awaitPlace(ctx context.Context) (size int, _ error) {
	for u.borrow(1) == 0 {
		select {
		case u.account.own <- struct{}{}:
			u.room.mu.Lock()
			u.holdsOwn = true
			u.room.mu.Unlock()
			return smallFrameSize, nil
		case <-u.gaveBack:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return frameSize, nil
}

// giveBack frees one place. It does nothing after leave.
func (u *user) giveBack() {
	u.room.mu.Lock()
	defer u.room.mu.Unlock()
	if !u.freeOwn() && u.borrowed > 0 {
		u.count(-1)
		signal(u.gaveBack)
	}
}

func (u *user) freeOwn() bool {
	held := u.holdsOwn
	if held {
		u.holdsOwn = false
		<-u.account.own
	}
	return held
}

// leave frees all the transfer's places.
func (u *user) leave() {
	u.room.mu.Lock()
	defer u.room.mu.Unlock()
	u.freeOwn()
	u.count(-u.borrowed)
	u.account.users--
	if u.account.users == 0 {
		delete(u.room.accounts, u.flow)
	}
}
