package bufferio_test

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// A slowClient stalls in its first Write, until all the others have come that far.
type slowClient struct {
	all     *sync.WaitGroup
	offered *atomic.Int64 // sums the slices of those first writes
	want    *bytes.Reader
	t       *testing.T
}

func (c *slowClient) Write(p []byte) (int, error) {
	if c.want.Len() == int(c.want.Size()) {
		c.offered.Add(int64(cap(p)))
		c.all.Done()
		c.all.Wait()
	}
	want := make([]byte, len(p))
	n, err := io.ReadFull(c.want, want)
	assert.True(c.t, bytes.Equal(want, p))
	return n, err
}

func TestSlowClientsOfACardHoldLittleOfTheHeap(t *testing.T) {
	data := Pattern(1, MiB)
	b := Alloc(t, leaktest.Device(t, devices.Sim(4*MiB)), len(data))
	defer Free(t, b)
	Write(t, b, data)
	serve := func(clients int) int64 {
		var all, calls sync.WaitGroup
		var offered atomic.Int64
		all.Add(clients)
		for range clients {
			r := Must(bufferio.NewReader(b)).In(t)
			calls.Go(func() {
				defer r.Close()
				n, err := r.WriteTo(&slowClient{&all, &offered, bytes.NewReader(data), t})
				assert.NoError(t, err)
				assert.EqualValues(t, len(data), n)
			})
		}
		calls.Wait()
		return offered.Load()
	}
	require.Less(t, serve(50), int64(10*MiB))
	require.EqualValues(t, MiB, serve(1), "a client that is alone has a large buffer again")
}
