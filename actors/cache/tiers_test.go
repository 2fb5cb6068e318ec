package cache_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	_ "github.com/allot/allot/internal/testdata/seeded"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// A flakyTier is a device whose reads and writes can be made to fail, or to stall.
type flakyTier struct {
	*actors.Device
	fails      atomic.Bool
	stallUntil atomic.Int64
	calls      atomic.Int32 // counts the reads and writes that have begun
}

func newFlakyTier(t *testing.T, limit int64) *flakyTier {
	tier := new(flakyTier)
	tier.Device = leaktest.Device(t, HookPager(devices.Sim(limit), func(method string) error {
		if method != "ReadAt" && method != "WriteAt" {
			return nil
		}
		tier.calls.Add(1)
		time.Sleep(time.Until(time.Unix(0, tier.stallUntil.Load())))
		if tier.fails.Load() {
			return ErrInjected
		}
		return nil
	}))
	return tier
}

func (f *flakyTier) stall(d time.Duration) { f.stallUntil.Store(time.Now().Add(d).UnixNano()) }

func TestEntriesPassDownTheTiersAndComeBack(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		near, far := leaktest.Device(t, devices.Host(), actors.WithLimit(4*MiB)), newFlakyTier(t, 32*MiB)
		connected := Must(actors.Connect(Background, far.System(), far.PID())).In(t)
		t.Cleanup(func() { require.NoError(t, connected.Close(Background)) })
		c := spawn(t, dev, cache.Config{Below: []*actors.Device{near, connected}})
		for i := range 20 {
			put(t, c, dev, fmt.Sprint(i), Pattern(uint64(i), MiB-KiB))
			synctest.Wait()
		}
		require.ErrorIs(t, ErrorOf(c.TryGet("0")), cache.ErrMiss)
		for i := range 20 {
			requireValue(t, c, fmt.Sprint(i), Pattern(uint64(i), MiB-KiB))
			synctest.Wait()
		}
		Free(t, Must(near.Alloc(Background, 4*MiB)).In(t)) // the copies take only spare room
		require.NoError(t, near.Close(Background))
		for i := range 20 {
			require.NoError(t, c.Delete(fmt.Sprint(i)))
		}
		synctest.Wait()
		require.Zero(t, Stats(t, far.Device).Allocated)
	})
}

func TestAStuckTierKeepsNoRoom(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		tier := newFlakyTier(t, 64*MiB)
		c := spawn(t, dev, cache.Config{Max: GiB, Below: []*actors.Device{tier.Device}})
		fill(t, c, dev, 8, 2*MiB)
		tier.stall(5 * time.Second)
		began := time.Now()
		Free(t, Alloc(t, dev, 4*MiB))
		require.Zero(t, time.Since(began), "TryAlloc waits for no copy")
		Free(t, Must(dev.Alloc(Background, 16*MiB)).In(t))
		require.Equal(t, time.Second, time.Since(began))
		require.Zero(t, stats(t, c).Entries)
		Pass(time.Minute)
	})
}

func TestARequestWithinItsMinWaitsForNoCopyOfANeighbour(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		tier := newFlakyTier(t, 64*MiB)
		gold, bulk := Share(t, dev, "gold", 8*MiB, 0), Share(t, dev, "bulk", 0, 0)
		fill(t, spawn(t, bulk, cache.Config{Below: []*actors.Device{tier.Device}}), bulk, 16, MiB)
		synctest.Wait()
		tier.stall(500 * time.Millisecond)
		began := time.Now()
		Free(t, Must(gold.Alloc(Background, 8*MiB)).In(t))
		require.Zero(t, time.Since(began))
		Pass(time.Minute)
	})
}

func TestOnlyAFewCopiesFromASlowTierAreStagedAtOnce(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		const keys = 100
		tier := newFlakyTier(t, 16*MiB)
		c := spawn(t, dev, cache.Config{Below: []*actors.Device{tier.Device}})
		fill(t, c, dev, keys, 16*KiB)
		Free(t, Must(dev.Alloc(Background, 4*MiB)).In(t))
		tier.calls.Store(0)
		tier.stall(500 * time.Millisecond)
		var gets sync.WaitGroup
		for key := range keys {
			gets.Go(func() {
				b, err := c.Get(Background, fmt.Sprint(key))
				assert.NoError(t, cmp.Or(err, b.Free()))
			})
		}
		synctest.Wait()
		assert.EqualValues(t, 16, tier.calls.Load())
		gets.Wait()
	})
}

// TestACacheMayForgetAndNeverGivesWrongBytes runs a cache beside a map, with tiers that fill, fail and stall.
func TestACacheMayForgetAndNeverGivesWrongBytes(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		seed := rapid.Uint64().Draw(rt, "seed")
		synctest.Test(t, func(t *testing.T) { newModel(t, seed).run() })
	})
}

type model struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	dev    *actors.Device
	tiers  []*flakyTier
	cache  *cache.Cache
	// versions has, for each key, the least version that may still be given.
	versions [12]atomic.Uint32
	calls    sync.WaitGroup
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), tiers: []*flakyTier{newFlakyTier(t, 2*MiB), newFlakyTier(t, 2*MiB)}}
	m.dev = leaktest.Device(t, []devices.Device{devices.Host(), devices.Heap()}[seed%2], actors.WithLimit(MiB))
	if seed/2%2 == 0 {
		m.dev = Share(t, m.dev, "", 0, 768*KiB)
	}
	below := []*actors.Device{m.tiers[0].Device, m.tiers[1].Device}
	m.cache = spawn(t, m.dev, cache.Config{Max: int64(seed/4%2) * 512 * KiB, TTL: time.Duration(seed/8%2) * 3 * time.Second, Below: below[:seed/16%3]})
	return m
}

func sizeOf(key int) int { return 4 + key*key*2000 }

func value(key int, version uint32) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint32(nil, version<<8|uint32(key)), sizeOf(key)/4)
}

func (m *model) write(b actors.Buffer, key int) error {
	return ErrorOf(b.WriteAt(value(key, m.versions[key].Load()), 0))
}

func (m *model) make(ctx context.Context, key int) (actors.Buffer, error) {
	b, err := m.dev.Alloc(ctx, sizeOf(key))
	if err != nil {
		return b, err
	}
	return b, m.write(b, key)
}

// use runs a call beside the later steps, and checks its value before and after a hold.
func (m *model) use(key int, call func(context.Context) (actors.Buffer, error)) {
	least, hold := m.versions[key].Load(), time.Duration(m.random.IntN(300))*time.Millisecond
	patience := []time.Duration{time.Hour, hold}[m.random.IntN(8)/7]
	m.calls.Go(func() {
		ctx, cancel := context.WithTimeout(Background, patience)
		defer cancel()
		b, err := call(ctx)
		if err != nil {
			assert.True(m.t, errors.Is(err, cache.ErrMiss) || patience < time.Hour && ctx.Err() != nil, "seed %d: %v", m.seed, err)
			return
		}
		got := Contents(m.t, b)
		version := binary.LittleEndian.Uint32(got) >> 8
		assert.True(m.t, version >= least && bytes.Equal(got, value(key, version)), "seed %d: key %d has version %d, and not %d", m.seed, key, version, least)
		time.Sleep(hold)
		assert.True(m.t, bytes.Equal(got, Contents(m.t, b)), "seed %d: an entry has changed", m.seed)
		assert.NoError(m.t, b.Free())
	})
}

func (m *model) claim(ctx context.Context, key int) (actors.Buffer, error) {
	fill := func(_ context.Context, b actors.Buffer) error { return m.write(b, key) }
	claim, held, err := m.cache.Claim(ctx, 200*KiB, []cache.Item{{Key: fmt.Sprint(key), Size: sizeOf(key), Fill: fill}})
	if err != nil {
		return actors.Buffer{}, err
	}
	if work, err := claim.Alloc(Background, 200*KiB); assert.NoError(m.t, err, "seed %d", m.seed) {
		Free(m.t, work)
	}
	return held[0], claim.Close(Background)
}

func (m *model) step() {
	key := m.random.IntN(len(m.versions))
	name, tier := fmt.Sprint(key), m.tiers[m.random.IntN(2)]
	switch m.random.IntN(14) {
	case 0, 1:
		if b, err := m.dev.TryAlloc(sizeOf(key)); err == nil {
			m.versions[key].Add(1)
			require.NoError(m.t, cmp.Or(m.write(b, key), m.cache.Put(name, b)))
		}
	case 2:
		m.versions[key].Add(1)
		require.NoError(m.t, m.cache.Delete(name))
	case 3, 4, 5:
		m.use(key, func(ctx context.Context) (actors.Buffer, error) { return m.cache.Get(ctx, name) })
	case 6, 7, 8:
		m.use(key, func(ctx context.Context) (actors.Buffer, error) {
			return m.cache.Load(ctx, name, func(ctx context.Context) (actors.Buffer, error) { return m.make(ctx, key) })
		})
	case 9:
		m.use(key, func(ctx context.Context) (actors.Buffer, error) { return m.claim(ctx, key) })
	case 10:
		m.use(key, func(ctx context.Context) (actors.Buffer, error) { return m.make(ctx, key) })
	case 11:
		tier.fails.Store(m.random.IntN(3) == 0)
		tier.stall(time.Duration(m.random.IntN(3)) * 700 * time.Millisecond)
	default:
		time.Sleep(time.Duration(m.random.IntN(500)) * time.Millisecond)
	}
	synctest.Wait()
}

func (m *model) run() {
	for range 100 {
		m.step()
	}
	m.calls.Wait()
	Pass(time.Minute)
	require.Zero(m.t, stats(m.t, m.cache).Pinned, "seed %d", m.seed)
	Free(m.t, Alloc(m.t, m.dev, 768*KiB))
}
