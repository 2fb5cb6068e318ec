package cache_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/leaktest"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func spawn(t testing.TB, dev *actors.Device, cfg cache.Config) *cache.Cache {
	c := Must(cache.Spawn(dev, cfg)).In(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(Background, Patience)
		defer cancel()
		require.NoError(t, c.Close(ctx))
	})
	return c
}

func stats(t testing.TB, c *cache.Cache) cache.Stats { return Must(c.Stats(Background)).In(t) }

func put(t testing.TB, c *cache.Cache, dev *actors.Device, key string, value []byte) {
	t.Helper()
	b := Must(dev.Alloc(Background, len(value))).In(t)
	Write(t, b, value)
	require.NoError(t, c.Put(key, b))
}

// fill puts so many entries, whose keys are their numbers and whose bytes are whatever was there.
func fill(t testing.TB, c *cache.Cache, dev *actors.Device, count, size int) {
	t.Helper()
	for i := range count {
		require.NoError(t, c.Put(fmt.Sprint(i), Must(dev.Alloc(Background, size, actors.Uninitialized())).In(t)))
	}
}

func requireValue(t testing.TB, c *cache.Cache, key string, want []byte) {
	t.Helper()
	b := Must(c.Get(Background, key)).In(t)
	require.True(t, bytes.Equal(want, Contents(t, b)), "the value of %q", key)
	Free(t, b)
}

func requireMiss(t testing.TB, c *cache.Cache, key string) {
	t.Helper()
	require.ErrorIs(t, ErrorOf(c.Get(Background, key)), cache.ErrMiss)
}

func item(key string, size int) cache.Item {
	return cache.Item{Key: key, Size: size, Fill: func(context.Context, actors.Buffer) error { return nil }}
}
