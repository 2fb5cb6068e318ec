package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// Close implements backend.Backend.
func (l *Link) Close(ctx context.Context) error {
	l.mu.Lock()
	again := l.closing
	l.closing = true
	l.mu.Unlock()
	l.dropClosedSubscribers()
	for _, pool := range l.listChildren() {
		pool.BeginClose()
	}
	switch {
	case l.parent != nil:
		return l.closeBudget(ctx)
	case !again:
		return l.detach(ctx)
	}
	select {
	case <-l.alive.Done():
	case <-ctx.Done():
	}
	return nil
}

// Close of a lost link waits this long for the device to free its buffers, since the device may well be gone.
const detachPatience = time.Second

// detach ends the connection. It does not wait for buffers to be freed, because the device frees all that the connection
// owns.
func (l *Link) detach(ctx context.Context) error {
	unmapErr := l.closeMapping(l.refusal())
	// The Detach is sent even if ctx has ended. If it fails, so does the question after it.
	question := &messages.Detach{Id: l.newID(), Connection: l.attached.Connection}
	_, err := exchange[*messages.Done](ctx, l.session, timed, question, func(id uint64) { l.giveUp(id, ctx.Err()) })
	if err != nil && (l.isLost() || errors.Is(err, core.ErrDevice)) {
		select {
		case <-l.detachDirectly():
		case <-ctx.Done():
		case <-time.After(detachPatience):
		}
	}
	final, err := l.deviceStats(ctx)
	l.last.Store(final)
	l.hangUp(l.refusal())
	l.id.Unregister()
	if errors.Is(err, core.ErrDevice) {
		err = nil // the link is lost, so the device frees everything by itself
	}
	err = errors.Join(err, unmapErr)
	for _, pool := range l.listChildren() {
		if held, _ := backend.Leaked(ctx, pool); !backend.AnyLive(held) && err == nil {
			err = pool.Close(ctx)
		}
	}
	return err
}

// closeBudget waits for the buffers, as a local share or claim does.
func (l *Link) closeBudget(ctx context.Context) error {
	l.post(untimed, &messages.GetStats{Id: l.newID(), Budget: l.budget}, func(a message, _ error) {
		if stats, ok := a.(*messages.Stats); ok {
			l.last.Store(stats.GetDevice())
		}
	})
	closed := make(chan struct{})
	// Any failure is the loss of the link, with which the budget ends too.
	l.post(untimed, &messages.Close{Id: l.newID(), Budget: l.budget}, func(message, error) { close(closed) })
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
	}
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), transfer.Patience)
	defer cancel()
	held, isCut := backend.Leaked(patient, l)
	if backend.AnyLive(held) {
		return l.config.LeakError(held, isCut, ctx.Err())
	}
	select {
	case <-closed:
		return nil
	case <-patient.Done():
	}
	if len(held) > 0 {
		return l.config.LeakError(held, isCut, ctx.Err())
	}
	return fmt.Errorf("allot: %v: %s is still closing: %w", l.place(), l.pid.Id, ctx.Err())
}
