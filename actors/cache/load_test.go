package cache_test

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/core"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// A gatedLoad returns its value when it is told to, or when its context ends.
type gatedLoad struct {
	dev       *actors.Device
	results   chan error
	calls     atomic.Int32
	cancelled atomic.Bool
}

func (l *gatedLoad) load(ctx context.Context) (actors.Buffer, error) {
	l.calls.Add(1)
	select {
	case err := <-l.results:
		if err != nil {
			panic(err)
		}
		return l.dev.Alloc(ctx, 6)
	case <-ctx.Done():
		l.cancelled.Store(true)
		return actors.Buffer{}, ctx.Err()
	}
}

// start gives an error unless the Load ends with a value of that size.
func (l *gatedLoad) start(ctx context.Context, c *cache.Cache, size int) <-chan error {
	defer synctest.Wait()
	return Async(func() error {
		b, err := c.Load(ctx, "k", l.load)
		if err == nil && b.Size() != size {
			err = fmt.Errorf("%d bytes", b.Size())
		}
		return cmp.Or(err, b.Free())
	})
}

func onGatedLoad(t *testing.T, test func(*testing.T, *cache.Cache, *gatedLoad)) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		test(t, spawn(t, dev, cache.Config{}), &gatedLoad{dev: dev, results: make(chan error, 1)})
	})
}

func TestOneLoadServesAllAndOutlivesItsFirstCaller(t *testing.T) {
	onGatedLoad(t, func(t *testing.T, c *cache.Cache, l *gatedLoad) {
		ctx, cancel := context.WithCancel(Background)
		first, second, third := l.start(ctx, c, 6), l.start(Background, c, 6), l.start(Background, c, 6)
		cancel()
		err := Receive(t, first)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorContains(t, err, `the value of "k" was still being loaded`)
		l.results <- nil
		require.NoError(t, cmp.Or(Receive(t, second), Receive(t, third), Receive(t, l.start(Background, c, 6))))
		require.EqualValues(t, 1, l.calls.Load())
	})
}

func TestALoadThatNeededItsFirstCallersClaimDoesNotFailTheOthers(t *testing.T) {
	onGatedLoad(t, func(t *testing.T, c *cache.Cache, l *gatedLoad) {
		claim := Claim(t, l.dev, MiB)
		inClaim := &gatedLoad{dev: claim, results: make(chan error, 1)}
		ctx, cancel := context.WithCancel(Background)
		first, second := inClaim.start(ctx, c, 6), l.start(Background, c, 6)
		cancel()
		require.ErrorIs(t, Receive(t, first), context.Canceled)
		require.NoError(t, claim.Close(Background))
		inClaim.results <- nil
		l.results <- nil
		require.NoError(t, Receive(t, second))
	})
}

func TestALoadIsCancelledWithItsLastCallerAndItsPanicIsNotKept(t *testing.T) {
	onGatedLoad(t, func(t *testing.T, c *cache.Cache, l *gatedLoad) {
		ctx, cancel := context.WithCancel(Background)
		only := l.start(ctx, c, 6)
		cancel()
		require.Error(t, Receive(t, only))
		synctest.Wait()
		require.True(t, l.cancelled.Load())

		first, second := l.start(Background, c, 6), l.start(Background, c, 6)
		l.results <- ErrInjected
		require.ErrorContains(t, Receive(t, first), ErrInjected.Error())
		require.ErrorContains(t, Receive(t, second), ErrInjected.Error())
		requireMiss(t, c, "k")
	})
}

func TestAPutOrDeleteDuringALoadWins(t *testing.T) {
	onGatedLoad(t, func(t *testing.T, c *cache.Cache, l *gatedLoad) {
		deleted := l.start(Background, c, 6)
		require.NoError(t, c.Delete("k"))
		l.results <- nil
		require.NoError(t, Receive(t, deleted))
		requireMiss(t, c, "k")

		replaced := l.start(Background, c, 3)
		put(t, c, l.dev, "k", []byte("put"))
		require.NoError(t, Receive(t, replaced))
		requireValue(t, c, "k", []byte("put"))
	})
}

func TestAClaimFillsOnceAndLosesNothingWhenThatFails(t *testing.T) {
	OnFakeClock(t, 32*MiB, func(t *testing.T, dev *actors.Device) {
		c, results := spawn(t, dev, cache.Config{}), make(chan error)
		slow := cache.Item{Key: "slow", Size: 3, Fill: func(_ context.Context, b actors.Buffer) error {
			Write(t, b, []byte("abc"))
			return <-results
		}}
		job := func() error {
			claim, held, err := c.Claim(Background, 2*MiB, []cache.Item{item("quick", MiB), slow, slow})
			if err != nil {
				return err
			}
			assert.Equal(t, "abc", string(Contents(t, held[2])))
			Free(t, held...)
			return claim.Close(Background)
		}
		for _, result := range []error{ErrInjected, nil} {
			first, second := Async(job), Async(job)
			synctest.Wait()
			results <- result
			require.ErrorIs(t, Receive(t, first), result)
			require.ErrorIs(t, Receive(t, second), result)
			require.Zero(t, Stats(t, dev).Allocated)
		}
		for want, items := range map[error][]cache.Item{core.ErrTooLarge: {item("large", 31*MiB)}, core.ErrInvalid: {item("slow", 4)}} {
			_, _, err := c.Claim(Background, 2*MiB, items)
			require.ErrorIs(t, err, want)
		}
	})
}

func TestALoadFromOutsideTheCachesShareCannotPassItsMax(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		share := Share(t, dev, "tenant", 0, 2*MiB)
		c := spawn(t, share, cache.Config{})
		fromTheDevice := func(ctx context.Context) (actors.Buffer, error) { return dev.Alloc(ctx, MiB) }
		first, second := Must(c.Load(Background, "a", fromTheDevice)).In(t), Must(c.Load(Background, "b", fromTheDevice)).In(t)
		err := ErrorOf(c.Load(Background, "c", fromTheDevice))
		require.ErrorIs(t, err, core.ErrOutOfMemory)
		require.ErrorContains(t, err, "outside the cache's share")
		require.EqualValues(t, 2*MiB, Stats(t, dev).Allocated)
		Free(t, first)
		Free(t, Must(c.Load(Background, "c", fromTheDevice)).In(t))
		Free(t, second)
	})
}
