package pool_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	require.Nil(t, p.Slices().Get())
}
