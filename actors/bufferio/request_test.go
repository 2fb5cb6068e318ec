package bufferio_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// spooled returns a spool with data, and a reader of it. The test fails if any handle outlives it.
func spooled(t *testing.T, data []byte) (*bufferio.Spool, *bufferio.Reader) {
	spool := bufferio.NewSpool(Background, leaktest.Device(t, devices.Host()))
	Must(spool.Write(data)).In(t)
	body := Must(spool.NewReader()).In(t)
	t.Cleanup(func() { require.NoError(t, errors.Join(body.Close(), spool.Close())) })
	return spool, body
}

// onEchoServer runs a test over HTTP/1 and HTTP/2. The server echoes the body, except that /moved redirects, and the first
// request for /flaky loses its connection.
func onEchoServer(t *testing.T, test func(*testing.T, *httptest.Server)) {
	for _, protocol := range []string{"HTTP1", "HTTP2"} {
		t.Run(protocol, func(t *testing.T) {
			var dropped atomic.Bool
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				got, err := io.ReadAll(r.Body)
				assert.NoError(t, err)
				assert.EqualValues(t, len(got), r.ContentLength)
				switch {
				case r.URL.Path == "/moved":
					http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
				case r.URL.Path == "/flaky" && !dropped.Swap(true):
					panic(http.ErrAbortHandler)
				default:
					_, _ = w.Write(got)
				}
			}))
			server.EnableHTTP2 = protocol == "HTTP2"
			server.StartTLS()
			defer server.Close()
			test(t, server)
		})
	}
}

func answer(t *testing.T, client *http.Client, request *http.Request) []byte {
	response := Must(client.Do(request)).In(t)
	defer response.Body.Close()
	return Must(io.ReadAll(response.Body)).In(t)
}

func TestARedirectSendsTheRestOfTheBodyAgain(t *testing.T) {
	onEchoServer(t, func(t *testing.T, server *httptest.Server) {
		data := Pattern(1, 200*KiB)
		_, body := spooled(t, data)
		for _, start := range []int{0, 70 * KiB, len(data), len(data) + 1} {
			Must(body.Seek(int64(start), io.SeekStart)).In(t)
			request := Must(bufferio.NewRequest(t.Context(), http.MethodPut, server.URL+"/moved", body)).In(t)
			require.Equal(t, start >= len(data), request.Body == http.NoBody)
			require.True(t, bytes.Equal(data[min(start, len(data)):], answer(t, server.Client(), request)))
			require.EqualValues(t, start, Must(body.Seek(0, io.SeekCurrent)).In(t))
		}
	})
}

func TestARetrySendsTheBodyAgain(t *testing.T) {
	onEchoServer(t, func(t *testing.T, server *httptest.Server) {
		if server.EnableHTTP2 {
			t.Skip("net/http does not retry a stream that its handler aborted")
		}
		_, body := spooled(t, []byte("hello"))
		for _, path := range []string{"/", "/flaky"} { // only a request on a reused connection is retried
			request := Must(bufferio.NewRequest(t.Context(), http.MethodPut, server.URL+path, body)).In(t)
			request.Header.Set("Idempotency-Key", "1")
			require.Equal(t, "hello", string(answer(t, server.Client(), request)))
		}
	})
}

func TestABodyThatIsNotSentHoldsNothing(t *testing.T) {
	onEchoServer(t, func(t *testing.T, server *httptest.Server) {
		_, body := spooled(t, []byte("hello"))
		put := func(ctx context.Context) *http.Request {
			return Must(bufferio.NewRequest(ctx, http.MethodPut, server.URL+"/moved", body)).In(t)
		}
		put(t.Context())
		require.Error(t, ErrorOf(bufferio.NewRequest(t.Context(), "no method", server.URL, body)))
		client := server.Client()
		require.ErrorIs(t, ErrorOf(client.Do(put(Ended()))), context.Canceled)
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return ErrInjected }
		require.ErrorIs(t, ErrorOf(client.Do(put(t.Context()))), ErrInjected)
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		answer(t, client, put(t.Context()))
	})
}

// A server may answer the headers so quickly that the caller closes its Reader before net/http's first Read.
func TestAnUploadOutlivesACloseBeforeItsFirstRead(t *testing.T) {
	onEchoServer(t, func(t *testing.T, server *httptest.Server) {
		spool, body := spooled(t, []byte("hello"))
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			WroteHeaders: func() { assert.NoError(t, errors.Join(body.Close(), spool.Close())) },
		})
		request := Must(bufferio.NewRequest(ctx, http.MethodPut, server.URL, body)).In(t)
		require.Equal(t, "hello", string(answer(t, server.Client(), request)))
	})
}

func TestABodySeesNoLaterWriteToItsSpool(t *testing.T) {
	spool, body := spooled(t, []byte("hello"))
	request := Must(bufferio.NewRequest(t.Context(), http.MethodPut, "/", body)).In(t)
	bodies := []io.ReadCloser{request.Body, Must(request.GetBody()).In(t)}
	for _, each := range bodies {
		Must(each.Read(make([]byte, 1))).In(t)
	}
	late := Must(request.GetBody()).In(t)
	require.NoError(t, body.Close())
	Must(spool.Seek(0, io.SeekStart)).In(t)
	Must(spool.ReadFrom(strings.NewReader("world"))).In(t)
	for _, each := range bodies {
		require.Equal(t, "ello", string(Must(io.ReadAll(each)).In(t)))
		require.NoError(t, each.Close())
	}
	require.ErrorIs(t, ErrorOf(late.Read(make([]byte, 1))), core.ErrClosed)
	require.ErrorIs(t, ErrorOf(request.GetBody()), core.ErrClosed)
}

func TestNewRequestRefusesWhatItCannotSend(t *testing.T) {
	_, body := spooled(t, nil)
	var noContext context.Context
	require.ErrorIs(t, ErrorOf(bufferio.NewRequest(noContext, http.MethodPut, "/", body)), core.ErrInvalid)
	require.NoError(t, body.Close())
	for bad, want := range map[*bufferio.Reader]error{nil: core.ErrInvalid, {}: core.ErrInvalid, body: core.ErrClosed} {
		require.ErrorIs(t, ErrorOf(bufferio.NewRequest(t.Context(), http.MethodPut, "/", bad)), want)
	}
}
