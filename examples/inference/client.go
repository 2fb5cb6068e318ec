package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

const turns, tokensInATurn, thinkTime = 4, 12, 40 * time.Millisecond

// A client has one conversation, and checks every token of it.
type client struct {
	id      int
	worker  *actor.PID
	counts  *tally
	result  chan<- error // has room
	history []uint32
	turn    int
}

type speak struct{}

func (c *client) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started, speak:
		c.history = append(c.history, uint32(c.id), uint32(c.turn))
		ctx.Send(c.worker, order{conversation: c.id, history: slices.Clone(c.history), count: tokensInATurn, interactive: c.id%4 == 0, client: ctx.Self()})
	case answer:
		c.turn++
		if err := c.check(m); err != nil || c.turn == turns {
			ctx.Send(c.worker, goodbye{c.id})
			ctx.Stop(ctx.Self())
			c.result <- err
			return
		}
		root, self := ctx.ActorSystem().Root, ctx.Self()
		time.AfterFunc(thinkTime, func() { root.Send(self, speak{}) }) // meanwhile its cache is idle
	}
}

func (c *client) check(a answer) error {
	for range tokensInATurn {
		c.history = append(c.history, nextToken(c.history, c.history[attended(c.history)]))
	}
	if a.err != nil || !slices.Equal(c.history, a.tokens) {
		return errors.Join(fmt.Errorf("conversation %d got %v for %v", c.id, a.tokens, c.history), a.err)
	}
	c.counts.tokens.Add(tokensInATurn)
	return nil
}
