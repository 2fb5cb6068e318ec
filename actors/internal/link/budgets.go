package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"unicode/utf8"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/messages"
)

// Share implements backend.Backend.
func (l *Link) Share(config backend.ShareConfig) (backend.Backend, error) {
	if !utf8.ValidString(config.Name) || len(config.Name) > maxTag {
		return nil, fmt.Errorf("%w: %v: the name of a share must be UTF-8, of at most %d bytes", core.ErrInvalid, l.place(), maxTag)
	}
	return l.open("share", request.Options{}, func(id uint64) answer {
		return &messages.Share{Id: id, Name: config.Name, Min: config.Min, Max: config.Max, Connection: l.attached.Connection, Budget: l.budget}
	})
}

// Claim implements backend.Backend.
func (l *Link) Claim(most int64, defaults request.Options) (backend.Backend, error) {
	sent, err := l.toSend(defaults)
	if err != nil {
		return nil, err
	}
	return l.open("claim", defaults, func(id uint64) answer {
		return request.WithOptions(&messages.Claim{Id: id, Most: most, Connection: l.attached.Connection, Budget: l.budget}, &sent)
	})
}

func (l *Link) open(kind string, defaults request.Options, question func(id uint64) answer) (backend.Backend, error) {
	if err := l.refusal(); err != nil {
		return nil, err
	}
	opened, err := ask[*messages.Opened](context.Background(), l.session, timed, question)
	if err != nil {
		return nil, err
	}
	return &Link{
		session: l.session, parent: l, budget: opened.Budget, pid: actor.NewPID(l.device.Address, opened.Pid.GetId()), kind: kind,
		terms: backend.Terms{IsClaim: kind == "claim", Limit: opened.Limit, Defaults: defaults},
	}, nil
}

// SetLimit implements backend.Backend.
func (l *Link) SetLimit(ctx context.Context, bytes int64) error {
	if err := cmp.Or(l.refusal(), ctx.Err()); err != nil {
		return err
	}
	result := make(chan error, 1)
	id := l.post(func(id uint64) answer {
		return &messages.SetLimit{Id: id, Bytes: bytes, Wait: durationpb.New(-1), Budget: l.budget}
	}, func(_ answer, err error) { result <- err })
	defer context.AfterFunc(ctx, func() { l.withdraw(id) })()
	err := <-result
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return request.Because(request.Withdrawn(l.unserved(bytes, err)), ctx.Err())
	}
	return err
}

// OnPressure implements backend.Backend.
func (l *Link) OnPressure(reclaim func(need int64)) (stop func()) {
	var calling atomic.Bool
	id := l.post(func(id uint64) answer {
		l.setSubscriber(id, func(need int64) {
			if calling.Swap(true) {
				return // the device has lost patience with the call that is running
			}
			fault.Go(l.place(), func() error {
				reclaim(need)
				return nil
			}, func(error) {
				calling.Store(false)
				l.followUp(&messages.Reclaimed{Id: id})
			})
		})
		return &messages.OnPressure{Id: id, Connection: l.attached.Connection, Budget: l.budget}
	}, func(answer, error) {}) // it fails only for a budget that lends nothing more
	return func() {
		l.setSubscriber(id, nil)
		l.followUp(&messages.StopPressure{Id: id})
	}
}

func (s *session) setSubscriber(id uint64, call func(need int64)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers[id] = call
	if call == nil {
		delete(s.subscribers, id)
	}
}

func (s *session) pressed(m *messages.Pressure) {
	s.mu.Lock()
	call := s.subscribers[m.GetId()]
	s.mu.Unlock()
	if call != nil {
		call(m.GetNeed())
	}
}
