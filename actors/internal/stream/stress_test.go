package stream_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// A holder's buffer is full of its stamp, once the work queued on it has run.
type holder struct {
	actors.Buffer
	stamp  byte
	stream *actors.Stream // with work that it has not awaited, or nil
}

// A mixer has several streams, copies, Resize and Flush use one small device. Its kernels are copies, so they really write late
// on any device.
type mixer struct {
	*testing.T
	*rand.Rand
	dev     *actors.Device
	streams []*actors.Stream
	stamps  [8]actors.Buffer // on the device, each full of its index
	held    []*holder
}

const mostSize = 3 * MiB

// anyStream prefers the first, so that its busy memory merges.
func (m *mixer) anyStream() *actors.Stream { return m.streams[m.IntN(1+m.IntN(len(m.streams)))] }

func (m *mixer) await(h *holder) {
	if h.stream != nil {
		Finish(m, h.stream)
		h.stream = nil
	}
}

// delay has the simulator's streams drift apart.
func (m *mixer) delay(s *actors.Stream) {
	if length := time.Duration(m.IntN(3000)) * time.Microsecond; m.stamps[0].Place().Kind == "sim" {
		require.NoError(m, s.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { time.Sleep(length) }) }))
	}
}

// fill stamps a buffer in one of the ways there are. None awaits the work of its memory's last holder.
func (m *mixer) fill(h *holder, s *actors.Stream) {
	h.stamp = byte(1 + m.IntN(len(m.stamps)-1))
	src := Must(m.stamps[h.stamp].Slice(0, h.Size())).In(m)
	switch m.IntN(5) {
	case 0:
		Write(m.T, h.Buffer, bytes.Repeat([]byte{h.stamp}, h.Size()))
	case 1:
		require.NoError(m, actors.Copy(Background, h.Buffer, src))
	case 2:
		s = m.anyStream()
		fallthrough
	default:
		m.delay(s)
		require.NoError(m, s.Copy(h.Buffer, src))
		h.stream = s
	}
}

func (m *mixer) take() {
	s, h := m.anyStream(), new(holder)
	opts := []actors.AllocOption{actors.OnStream(s), {}, {}}
	if m.IntN(5) == 0 {
		opts[0] = actors.AllocOption{}
	}
	zeroed := m.IntN(5) == 0
	if zeroed {
		opts[1] = actors.Zeroed()
	}
	var err error
	h.Buffer, err = m.dev.TryAlloc(1+m.IntN(mostSize)>>m.IntN(6), opts...)
	switch {
	case errors.Is(err, core.ErrOutOfMemory):
		return
	case !zeroed && m.IntN(6) == 0: // a holder that never uses it
		Free(m, Must(h.Buffer, err).In(m))
		return
	case !zeroed:
		m.fill(h, s)
	}
	m.held = append(m.held, h)
}

func (m *mixer) check(h *holder) {
	m.await(h)
	require.Equal(m, h.Size(), bytes.Count(Contents(m.T, h.Buffer), []byte{h.stamp}), "a holder sees bytes that are not its own")
}

func (m *mixer) step() {
	if len(m.held) < 2 || len(m.held) < 8 && m.IntN(2) == 0 {
		m.take()
		return
	}
	i := m.IntN(len(m.held))
	switch h := m.held[i]; m.IntN(12) {
	case 0:
		require.NoError(m, m.dev.Flush(Background))
	case 1, 2:
		m.check(h)
	case 3, 4:
		ctx, cancel := context.WithTimeout(Background, 20*time.Millisecond)
		defer cancel()
		before := h.Size()
		h.Buffer, _ = h.Resize(ctx, 1+m.IntN(min(2*before, mostSize)))
		if h.Size() > before {
			m.check(&holder{Must(h.Slice(0, before)).In(m), h.stamp, h.stream})
			h.stream = nil
			m.fill(h, m.anyStream())
		}
	default:
		m.held = slices.Delete(m.held, i, i+1)
		Free(m, h.Buffer)
	}
}

func mix(t *testing.T, d devices.Device, seed uint64, steps int) {
	m := &mixer{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), dev: PlainDevice(t, d, actors.WithLimit(8*mostSize+12*MiB))}
	m.streams = []*actors.Stream{NewStream(t, m.dev), NewStream(t, m.dev), NewStream(t, m.dev)}
	for i := range m.stamps {
		m.stamps[i] = Alloc(t, m.dev, mostSize)
		Write(t, m.stamps[i], bytes.Repeat([]byte{byte(i)}, mostSize))
	}
	defer Free(t, m.stamps[:]...)
	defer func() {
		for _, h := range m.held {
			Free(t, h.Buffer)
		}
	}()
	for range steps {
		m.step()
	}
	for _, h := range m.held {
		m.check(h)
	}
}

func TestNoHolderEverSeesAnothersBytes(t *testing.T) {
	for seed := range uint64(6) {
		synctest.Test(t, func(t *testing.T) { mix(t, devices.Sim(GiB), seed, 1500) })
	}
	OnEach(t, []DeviceMaker{OnFake, OnFakeWithoutPages, OnCard}, func(t *testing.T, d devices.Device) { mix(t, d, 1, 1000) })
}
