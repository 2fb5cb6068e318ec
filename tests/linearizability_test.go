package tests

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// lendingState is the model of a pool or a queue: how many are out, and the packets that are ready.
type lendingState struct {
	out   int
	ready string
}

// An outcome says whether what an operation saw is possible in a state, and gives the next state.
type outcome func(lendingState) (bool, lendingState)

const historyMax = 3

var (
	took     outcome = func(s lendingState) (bool, lendingState) { s.out++; return s.out <= historyMax, s }
	returned outcome = func(s lendingState) (bool, lendingState) { s.out--; return s.out >= 0, s }
	sawFull  outcome = func(s lendingState) (bool, lendingState) { return s.out == historyMax, s }
	sawEmpty outcome = func(s lendingState) (bool, lendingState) { return s.ready == "", s }
	gaveUp   outcome = func(s lendingState) (bool, lendingState) { return true, s }
	wrong    outcome = func(s lendingState) (bool, lendingState) { return false, s }
)

func committed(id rune) outcome {
	return func(s lendingState) (bool, lendingState) { s.ready += string(id); return true, s }
}

func received(id rune) outcome {
	return func(s lendingState) (found bool, _ lendingState) {
		s.ready, found = strings.CutPrefix(s.ready, string(id))
		return found, s
	}
}

func outcomeOf(err error, success outcome) outcome {
	switch {
	case err == nil:
		return success
	case errors.Is(err, context.Canceled):
		return gaveUp
	case errors.Is(err, core.ErrOutOfMemory):
		return sawFull
	case errors.Is(err, pool.ErrEmpty):
		return sawEmpty
	}
	return wrong
}

type history struct {
	clock atomic.Int64
	mu    sync.Mutex
	ops   []porcupine.Operation
}

func (h *history) add(start int64, o outcome) {
	end := h.clock.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, porcupine.Operation{Call: start, Return: end, Output: o})
}

func (h *history) record(op func() outcome) {
	start := h.clock.Add(1)
	h.add(start, op())
	runtime.Gosched()
}

func (h *history) linearizable() bool {
	return porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return lendingState{} },
		Step: func(state, _, output any) (bool, any) { return output.(outcome)(state.(lendingState)) },
	}, h.ops)
}

// soonCancelled gives a context that ends at some point in the next few calls.
func soonCancelled(random *rand.Rand) context.Context {
	ctx, cancel := context.WithCancel(Background)
	go func(yields int) {
		for range yields {
			runtime.Gosched()
		}
		cancel()
	}(random.IntN(20))
	return ctx
}

func runClients(t *testing.T, seed uint64, client func(h *history, random *rand.Rand)) {
	var h history
	var clients sync.WaitGroup
	for i := range uint64(5) {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(seed, i))
			for range 12 {
				client(&h, random)
			}
		})
	}
	clients.Wait()
	require.True(t, h.linearizable(), "seed %d", seed)
}

func TestPoolHistoriesAreLinearizable(t *testing.T) {
	dev := PlainDevice(t, devices.Heap())
	for seed := range uint64(100) {
		p := SpawnPool(t, dev, pool.Config{Size: 8, Keep: int(seed % (historyMax + 1)), Max: historyMax})
		runClients(t, seed, func(h *history, random *rand.Rand) {
			var b actors.Buffer
			var err error
			start := h.clock.Add(1)
			switch random.IntN(4) {
			case 0:
				b, err = p.Request(Background)
			case 1:
				b, err = p.Request(soonCancelled(random))
			case 2:
				b, err = p.TryRequest()
			default:
				f := p.RequestFuture(Background)
				runtime.Gosched()
				f.Cancel()
				// A cancelled grant was out for a moment, which others may have seen.
				if b, err = f.Result(); !errors.Is(err, core.ErrOutOfMemory) {
					h.add(start, took)
					h.add(start, returned)
				}
			}
			if h.add(start, outcomeOf(err, took)); err == nil {
				runtime.Gosched()
				h.record(func() outcome { return outcomeOf(b.Free(), returned) })
			}
		})
		require.NoError(t, p.Close(Background))
	}
}

func TestQueueHistoriesAreLinearizable(t *testing.T) {
	dev := PlainDevice(t, devices.Heap())
	for seed := range uint64(100) {
		q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{Keep: 1 + int(seed%historyMax), Max: historyMax})).In(t)
		var serial atomic.Int32
		runClients(t, seed, func(h *history, random *rand.Rand) {
			var p pool.Packet
			var err error
			calls := [][2]func() (pool.Packet, error){
				{func() (pool.Packet, error) { return q.TryReserve(4) }, func() (pool.Packet, error) { return q.TryNext() }},
				{
					func() (pool.Packet, error) { return q.Reserve(soonCancelled(random), 4) },
					func() (pool.Packet, error) { return q.Next(soonCancelled(random)) },
				},
			}[random.IntN(2)]
			if random.IntN(2) == 0 {
				h.record(func() outcome {
					if p, err = calls[1](); err != nil {
						return outcomeOf(err, wrong)
					}
					return received(rune(binary.LittleEndian.Uint32(Must(p.Bytes()).In(t))))
				})
				if err == nil {
					h.record(func() outcome { return outcomeOf(p.MarkRead(), returned) })
				}
				return
			}
			h.record(func() outcome { p, err = calls[0](); return outcomeOf(err, took) })
			if id := serial.Add(1); err == nil && id%4 == 0 {
				h.record(func() outcome { return outcomeOf(p.Release(), returned) })
			} else if err == nil {
				binary.LittleEndian.PutUint32(Must(p.Bytes()).In(t), uint32(id))
				h.record(func() outcome { return outcomeOf(p.Commit(4), committed(id)) })
			}
		})
		for p, err := q.TryNext(); err == nil; p, err = q.TryNext() {
			assert.NoError(t, p.MarkRead())
		}
		require.NoError(t, q.Close(Background))
	}
}

func TestTheModelRefusesImpossibleHistories(t *testing.T) {
	for _, outcomes := range [][]outcome{
		slices.Repeat([]outcome{took}, historyMax+1), {took, sawFull}, {committed('a'), committed('b'), received('b')},
	} {
		var h history
		for _, o := range outcomes {
			h.record(func() outcome { return o })
		}
		require.False(t, h.linearizable())
	}
}
