package shell

import (
	"time"

	"github.com/allot/allot/internal/admission"
)

// An alarm causes a turn at a deadline. It is never put off: a turn too many does no harm.
type alarm struct {
	actor *Actor
	timer *time.Timer // never one of a bubble
	at    time.Time   // zero while it is not set
	setAt time.Time
}

func (al *alarm) ringBy(deadline, now time.Time) {
	bubbled := inBubble(now)
	if bubbled != inBubble(al.setAt) || bubbled && (deadline.IsZero() || now.Before(al.setAt)) {
		al.at = time.Time{} // it may have been set in a bubble that has ended
	}
	if admission.Earliest(al.at, deadline).Equal(al.at) {
		return
	}
	al.at, al.setAt = deadline, now
	switch wait := deadline.Sub(now); {
	case wait <= 0:
		al.ring()
	case bubbled:
		time.AfterFunc(wait, al.ring)
	case al.timer == nil:
		al.timer = time.AfterFunc(wait, al.ring)
	default:
		al.timer.Reset(wait)
	}
}

func (al *alarm) ring() { al.actor.Post(func() { al.at = time.Time{} }) }

func (al *alarm) stop() {
	if al.timer != nil {
		al.timer.Stop()
	}
}
