package main

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
)

// The toy model keeps an entry for each token in its KV cache. For the next token it reads back one earlier entry, so a cache that
// was lost or mixed up gives wrong tokens.
const (
	entrySize, mostTokens = 128 << 10, 64
	activationsSize       = 2 << 20
	mostCache             = entrySize * mostTokens
)

func attended(tokens []uint32) int { return int(tokens[len(tokens)-1]) % len(tokens) }

func nextToken(tokens []uint32, entry uint32) uint32 {
	return ((tokens[len(tokens)-1]^entry<<7)*2654435761 + uint32(len(tokens))) >> 12
}

// An order asks for tokens that follow a history, and gets an answer with all of them.
type order struct {
	conversation int
	history      []uint32
	count        int
	interactive  bool
	client       *actor.PID
}

type answer struct {
	tokens []uint32
	err    error
}

type goodbye struct{ conversation int }

// A model is what outlives the crashes of its worker.
type model struct {
	share, host *actors.Device
	stream      *actors.Stream
	counts      *tally
	crashEvery  int
	inbox       map[int]order // those that have no answer yet
	lastID      uint64        // of a message; so an answer from before a crash matches nothing
}

// A conversation is a KV cache: on the card, swapped to the host, or not yet made.
type conversation struct {
	order
	tokens []uint32
	cached int // how many of them have their entry

	claim                       *actors.Device // while the cache is on the card
	cache, activations, swapped actors.Buffer
	output                      actors.Buffer // on the host, during a batch
}

// step enqueues the work for one more token. Buffers are freed as soon as they are enqueued, which is always safe.
func (m *model) step(c *conversation, owner actors.AllocOption) error {
	for ; c.cached < len(c.tokens); c.cached++ {
		input, err := m.host.TryAlloc(4, owner)
		if err != nil {
			return err
		}
		_, err = input.WriteAt(binary.LittleEndian.AppendUint32(nil, c.tokens[c.cached]), 0)
		if err := errors.Join(err, m.copyWord(c.cache, c.cached*entrySize, input, 0), input.Free()); err != nil {
			return err
		}
	}
	var err error
	c.output, err = m.host.TryAlloc(4, owner)
	return errors.Join(err, m.copyWord(c.activations, 0, c.cache, attended(c.tokens)*entrySize), m.copyWord(c.output, 0, c.activations, 0))
}

func (m *model) copyWord(dst actors.Buffer, to int, src actors.Buffer, from int) error {
	dst, dstErr := dst.Slice(to, 4)
	src, srcErr := src.Slice(from, 4)
	return cmp.Or(dstErr, srcErr, m.stream.Copy(dst, src))
}

// sample takes the token, once the step's work is done.
func (c *conversation) sample() error {
	entry, err := actors.View[uint32](c.output)
	if err != nil {
		return err
	}
	c.tokens = append(c.tokens, nextToken(c.tokens, entry[0]))
	return c.output.Free()
}
