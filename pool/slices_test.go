package pool_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestAReverseProxyRunsOnSlices(t *testing.T) {
	p := SpawnPool(t, leaktest.Device(t, devices.Host()), pool.Config{Size: 32 * KiB, Keep: 2})
	want := Pattern(1, MiB)
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(want) }))
	defer origin.Close()
	proxy := httputil.NewSingleHostReverseProxy(Must(url.Parse(origin.URL)).In(t))
	proxy.BufferPool, proxy.Transport = p.Slices(), origin.Client().Transport
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			got := httptest.NewRecorder()
			proxy.ServeHTTP(got, httptest.NewRequest(http.MethodGet, "/", nil))
			assert.True(t, bytes.Equal(want, got.Body.Bytes()))
		})
	}
	clients.Wait()

	slice := p.Slices().Get()
	require.Len(t, slice, 32*KiB)
	p.Slices().Put(make([]byte, 32*KiB))
	require.Equal(t, 1, Must(p.Stats(Background)).In(t).InUse)
	p.Slices().Put(slice[:0])
	require.NoError(t, p.Close(Background))
	require.Len(t, p.Slices().Get(), 32*KiB)
}

func TestSlicesComeFromTheGoHeapWhenThePoolHasNone(t *testing.T) {
	for name, c := range map[string]struct {
		device DeviceMaker
		max    int
		pooled int
	}{
		"the pool is at its Max": {OnHost, 1, 1},
		"the device is full":     {OnHost, 8, 2},
		"not host memory":        {OnSim, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // a wait would be a deadlock, which synctest reports
				p := SpawnPool(t, leaktest.Device(t, c.device.Open(t), actors.WithLimit(2*MiB)), pool.Config{Size: MiB, Keep: 1, Max: c.max})
				held := [][]byte{p.Slices().Get(), p.Slices().Get(), p.Slices().Get()}
				require.Equal(t, c.pooled, Must(p.Stats(Background)).In(t).InUse)
				for _, slice := range held {
					require.Len(t, slice, MiB)
					p.Slices().Put(slice)
				}
				require.Zero(t, Must(p.Stats(Background)).In(t).InUse)
			})
		})
	}
}

func TestZeroSlicesGiveNothing(t *testing.T) {
	for _, s := range []*pool.Slices{nil, {}, new(pool.Pool).Slices(), (*pool.Pool)(nil).Slices()} {
		require.Nil(t, s.Get())
		s.Put(make([]byte, 1))
	}
}
