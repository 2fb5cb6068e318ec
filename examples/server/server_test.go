package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type testServer struct {
	*httptest.Server
	dev *actors.Device
}

func start(t *testing.T, patience time.Duration) testServer {
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(8*MiB))
	s := Must(newService(dev, settings{tenants: []string{"greedy", "modest"}, mostBody: 2 * MiB, patience: patience, caching: true})).In(t)
	server := httptest.NewServer(s.routes())
	t.Cleanup(server.Close)
	return testServer{server, dev}
}

// put sends a body of unknown length, and gives the unzipped answer if there is one.
func (s testServer) put(tenant string, body io.Reader) (response *http.Response, plain []byte, err error) {
	response, err = s.Client().Post(s.URL+"/gzip/"+tenant, "", struct{ io.Reader }{body})
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return response, nil, nil
	}
	unzipper, err := gzip.NewReader(response.Body)
	if err == nil {
		plain, err = io.ReadAll(unzipper)
	}
	return response, plain, err
}

// A gate is a reader that has nothing, and says so only once it is closed.
type gate chan struct{}

func (g gate) Read([]byte) (int, error) {
	<-g
	return 0, io.EOF
}

func TestSlowGreedyAndVanishingClients(t *testing.T) {
	s, slow := start(t, time.Minute), make(gate)
	check := func(tenant string, data []byte, pause io.Reader) {
		response, plain, err := s.put(tenant, io.MultiReader(bytes.NewReader(data[:len(data)/2]), pause, bytes.NewReader(data[len(data)/2:])))
		if assert.NoError(t, err) {
			assert.True(t, bytes.Equal(data, plain), response.Status)
		}
	}
	var greedy, modest sync.WaitGroup
	for i := range uint64(24) {
		greedy.Go(func() { check("greedy", Pattern(i%16, 2*MiB-int(i%16)*100*KiB), slow) })
		greedy.Go(func() {
			_, _, err := s.put("greedy", io.MultiReader(bytes.NewReader(Pattern(i, 200*KiB)), iotest.ErrReader(ErrInjected)))
			assert.ErrorIs(t, err, ErrInjected)
		})
	}
	Eventually(t, "a full device", func() bool { return Stats(t, s.dev).Waiters > 10 })
	for i := range uint64(24) {
		modest.Go(func() { check("modest", Pattern(i, int(i)*KiB), strings.NewReader("")) })
	}
	close(slow)
	modest.Wait()
	greedy.Wait()
}

func TestStatusCodesAndTheCache(t *testing.T) {
	s := start(t, time.Minute)
	ask := func(tenant string, size int) string {
		response, _, err := s.put(tenant, bytes.NewReader(Pattern(1, size)))
		require.NoError(t, err)
		return response.Status + " " + response.Header.Get("X-Cache")
	}
	require.Equal(t, []string{"200 OK miss", "200 OK hit", "200 OK miss"}, []string{ask("modest", 2*MiB), ask("modest", 2*MiB), ask("greedy", 2*MiB)})
	require.Contains(t, ask("modest", 2*MiB+1), "413")
	require.Contains(t, ask("stranger", 1), "404")

	s = start(t, 50*time.Millisecond)
	defer Free(t, Alloc(t, s.dev, 7*MiB))
	require.Contains(t, ask("modest", 1), "503")
}

func TestItLoadsItselfAndEndsWithALeakCheck(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-listen", "127.0.0.1:0", "-load", "300ms"}, &out))
	require.Regexp(t, `(?s)bob: \d+ answers.*no leaks`, out.String())
	require.ErrorContains(t, run(t.Context(), []string{"-limit", "64MiB"}, io.Discard), "the limit is too low")
}
