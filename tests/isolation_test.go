package tests

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	_ "github.com/allot/allot/internal/testdata/seeded"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// A marker is a budget that fills each of its buffers with a byte of its own.
type marker struct {
	*actors.Device
	mark   byte
	isRoot bool // it may see anybody's bytes
}

// A marked buffer is one that a marker holds.
type marked struct {
	grant
	by        *marker
	unchecked bool // it is Uninitialized, so it may show anything
}

// checkAndMark requires that a buffer shows only zeros and its budget's mark. Then it writes that mark.
func (m *marked) checkAndMark(t *rapid.T, zeroed bool) {
	seen := make([]byte, m.Size())
	require.NoError(t, ErrorOf(m.ReadAt(seen, 0)))
	allowed := bytes.Count(seen, []byte{0})
	if !zeroed {
		allowed += bytes.Count(seen, []byte{m.by.mark})
	}
	if zeroed || !m.by.isRoot && !m.unchecked {
		require.Equal(t, len(seen), allowed, "budget %d sees the bytes of another", m.by.mark)
	}
	// An Uninitialized buffer that is only half written must not pass for its budget's own afterwards.
	written := rapid.SampledFrom([]int{m.Size(), m.Size(), m.Size() / 2}).Draw(t, "written")
	require.NoError(t, ErrorOf(m.WriteAt(bytes.Repeat([]byte{m.by.mark}, written), 0)))
}

func TestNoBudgetEverReadsTheBytesOfAnother(t *testing.T) {
	for _, maker := range []DeviceMaker{OnHost, OnHeap, OnSim} {
		t.Run(maker.Name, func(t *testing.T) {
			s := NewStream(t, leaktest.Device(t, devices.Sim(2*MiB)))
			rapid.Check(t, func(r *rapid.T) { markAndRead(t, r, maker.Open(t), s) })
		})
	}
}

func markAndRead(t *testing.T, r *rapid.T, d devices.Device, s *actors.Stream) {
	dev := Must(actors.SpawnDevice(SharedSystem(), d, actors.WithLimit(128*MiB))).In(t)
	share := Share(t, dev, "", 0, 0)
	markers := []*marker{{dev, 1, true}, {share, 2, false}, {Share(t, share, "", 0, 0), 3, false}, {Claim(t, share, 24*MiB), 4, false}}
	var held []*marked
	var connections []*actors.Device
	defer func() {
		for _, m := range held {
			require.NoError(t, m.free())
		}
		for _, c := range append(connections, dev) {
			require.NoError(t, c.Close(Background))
		}
	}()
	sizes, entryPoints := rapid.OneOf(rapid.IntRange(1, 300), rapid.IntRange(1, 20*KiB), rapid.IntRange(1, 200*KiB)), everyEntryPoint()
	pick := func() *marked { return held[rapid.IntRange(0, len(held)-1).Draw(r, "buffer")] }

	take := func() {
		by, e := rapid.SampledFrom(markers).Draw(r, "budget"), entryPoints[rapid.IntRange(0, len(entryPoints)-1).Draw(r, "entry point")]
		in, size := by.Device, sizes.Draw(r, "size")
		if _, isHost := d.(devices.HostMemory); !isHost && (e.name == "Reserve" || e.name == "Reserve message") {
			return
		}
		if e.is(connected) {
			in = Must(actors.Connect(Background, dev.System(), in.PID())).In(t)
			connections = append(connections, in)
		}
		kind := rapid.SampledFrom([]string{"", "", "Zeroed", "Uninitialized", "Growable", "OnStream", "AlignedTo"}).Draw(r, "option")
		if e.is(takesNoOptions) || e.is(pooled) && (kind == "Growable" || kind == "AlignedTo") || e.is(connected) && kind == "OnStream" {
			kind = ""
		}
		option := map[string]actors.AllocOption{
			"Zeroed": actors.Zeroed(), "Uninitialized": actors.Uninitialized(), "Growable": actors.Growable(300 * KiB),
			"OnStream": actors.OnStream(s), "AlignedTo": actors.AlignedTo(8 * KiB),
		}[kind]
		g, err := e.open(t, in, size)(option)
		require.NoError(r, err)
		m := &marked{g, by, kind == "Uninitialized" && !e.is(connected)}
		held = append(held, m)
		m.checkAndMark(r, kind == "Zeroed" || e.is(connected))
	}
	resize := func(m *marked) {
		resized, err := m.Resize(Background, sizes.Draw(r, "new size"))
		if !errors.Is(err, core.ErrInvalid) { // as for a pool's buffer
			require.NoError(r, err)
			m.grant = grant{resized, resized.Free}
			m.checkAndMark(r, false)
		}
	}
	free := func(m *marked) {
		if m.Place().Node == "" && rapid.Bool().Draw(r, "while a stream uses it") {
			require.NoError(r, s.Run(Nothing, m.Buffer))
		}
		require.NoError(r, m.free())
		held = slices.DeleteFunc(held, func(other *marked) bool { return other == m })
	}
	for range rapid.IntRange(10, 40).Draw(r, "steps") {
		switch step := rapid.IntRange(0, 10).Draw(r, "step"); {
		case step < 4 || len(held) == 0:
			take()
		case step < 8:
			free(pick())
		case step < 10:
			resize(pick())
		default:
			require.NoError(r, dev.Flush(Background))
		}
	}
}

// BenchmarkAllocAndFill shows what the clearing of a claim's buffers costs, beside the device's own, which need none.
func BenchmarkAllocAndFill(b *testing.B) {
	source := Pattern(1, MiB)
	fill := func(b *testing.B, in *actors.Device) {
		buffer, _ := in.TryAlloc(MiB)
		p, _ := buffer.Bytes()
		if copy(p, source) != MiB || buffer.Free() != nil {
			b.Fatal("refused")
		}
	}
	b.Run("on the device", func(b *testing.B) {
		for dev := PlainDevice(b, devices.Host()); b.Loop(); {
			fill(b, dev)
		}
	})
	b.Run("in one claim", func(b *testing.B) {
		for claim := Claim(b, PlainDevice(b, devices.Host()), MiB); b.Loop(); {
			fill(b, claim)
		}
	})
	b.Run("in a new claim each time", func(b *testing.B) {
		for dev := PlainDevice(b, devices.Host()); b.Loop(); {
			claim, _ := dev.Claim(MiB)
			fill(b, claim)
			if claim.Close(Background) != nil {
				b.Fatal("not closed")
			}
		}
	})
}
