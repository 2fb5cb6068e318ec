package link

import (
	"cmp"
	"context"
	"fmt"
	"unicode/utf8"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// Share implements backend.Backend.
func (l *Link) Share(config backend.ShareConfig) (backend.Backend, error) {
	if !utf8.ValidString(config.Name) || len(config.Name) > wire.MostText {
		return nil, fmt.Errorf("%w: %v: the name of a share must be UTF-8, of at most %d bytes", core.ErrInvalid, l.place(), wire.MostText)
	}
	question := &messages.Share{Id: l.newID(), Name: config.Name, Min: config.Min, Max: config.Max, Connection: l.attached.Connection, Budget: l.budget}
	return l.open("share", request.Options{}, question)
}

// Claim implements backend.Backend.
func (l *Link) Claim(most int64, defaults request.Options) (backend.Backend, error) {
	sent, err := l.toSend(defaults)
	if err != nil {
		return nil, err
	}
	question := request.WithOptions(&messages.Claim{Id: l.newID(), Most: most, Connection: l.attached.Connection, Budget: l.budget}, &sent)
	return l.open("claim", defaults, question)
}

func (l *Link) open(kind string, defaults request.Options, question message) (backend.Backend, error) {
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
	question := &messages.SetLimit{Id: l.newID(), Bytes: bytes, Wait: waitOf(true), Connection: l.attached.Connection, Budget: l.budget}
	_, err := askForRoom[*messages.Done](ctx, l.session, bytes, question, l.withdraw)
	return err
}
