package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/messages"
)

// Close implements backend.Backend.
func (l *Link) Close(ctx context.Context) error {
	l.mu.Lock()
	again := l.closing
	l.closing = true
	l.mu.Unlock()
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
	case <-l.lost:
	case <-ctx.Done():
	}
	return nil
}

// detach waits for no buffer: the device frees them.
func (l *Link) detach(ctx context.Context) error {
	unmapErr := l.closeMapping(l.refusal())
	detached := make(chan struct{})
	l.postTimed(func(id uint64) answer { return &messages.Detach{Id: id, Connection: l.attached.Connection} }, func(answer, error) { close(detached) })
	select {
	case <-detached:
	case <-ctx.Done():
	}
	final, err := l.deviceStats(ctx)
	l.mu.Lock()
	l.last = final
	l.mu.Unlock()
	l.hangUp(l.refusal())
	l.id.Unregister()
	if errors.Is(err, core.ErrDevice) {
		err = nil // the link is lost, so the device frees everything by itself
	}
	err = errors.Join(err, unmapErr)
	for _, pool := range l.listChildren() {
		if lent, _ := pool.Live(ctx); len(lent) == 0 && err == nil {
			err = pool.Close(ctx)
		}
	}
	return err
}

// closeBudget waits for the buffers, as a local share or claim does.
func (l *Link) closeBudget(ctx context.Context) error {
	l.post(func(id uint64) answer { return &messages.GetStats{Id: id, Budget: l.budget} }, func(a answer, _ error) {
		if stats, ok := a.(*messages.Stats); ok {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.last = stats.GetDevice()
		}
	})
	closed := make(chan struct{})
	// Any failure is the loss of the link, with which the budget ends too.
	l.post(func(id uint64) answer { return &messages.Close{Id: id, Budget: l.budget} }, func(answer, error) { close(closed) })
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
	}
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawalPatience)
	defer cancel()
	if out, _ := l.Live(patient); len(out) > 0 {
		return l.config.LeakError(out, ctx.Err())
	}
	select {
	case <-closed:
		return nil
	case <-patient.Done():
		return fmt.Errorf("allot: %v: %s is still closing: %w", l.place(), l.pid.Id, ctx.Err())
	}
}
