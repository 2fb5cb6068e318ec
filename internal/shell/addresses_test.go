package shell_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/shell"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestBufferAtFollowsALeaseAndDoesNotRecallIt(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	p := SpawnPool(t, dev, pool.Config{Size: KiB, Keep: 1})
	for i := range 3 { // each holder of the lease has another key
		b := Request(t, p)
		addr, wasOnLease := Must(b.Addr()).In(t), isOnLease(b)
		assert.True(t, wasOnLease || i > 0) // later, the hint to the lease may have been lost
		assert.Equal(t, b, Must(dev.BufferAt(addr)).In(t))
		assert.Equal(t, wasOnLease, isOnLease(b))
		Free(t, b)
		require.ErrorIs(t, ErrorOf(dev.BufferAt(addr)), core.ErrFreed)
	}
}

func TestBufferAtGivesNoHandleOfACachesReader(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	c, b := Must(cache.Spawn(dev, cache.Config{})).In(t), Alloc(t, dev, KiB)
	addr := Must(b.Addr()).In(t)
	require.NoError(t, c.Put("key", b))
	hit := Must(c.TryGet("key")).In(t)
	assert.ErrorIs(t, ErrorOf(dev.BufferAt(addr)), core.ErrFreed)
	Free(t, hit)
	require.NoError(t, c.Close(Background))
}

func isOnLease(b actors.Buffer) bool {
	leased, _ := shell.IssuerOf(b.Handle()).Root().Table().Leased(ledger.Key(b.Handle().GetKey()))
	return leased
}
