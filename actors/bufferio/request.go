package bufferio

// The problem: net/http wants a fresh body for each redirect and retry, and may go on reading one after Do has returned and the
// caller has closed its Reader. So each body needs handles of its own. But some bodies are never closed: that of a request
// that is never sent, and that of a redirect which CheckRedirect declines with http.ErrUseLastResponse. Their handles would leak.
//
// The rule: a body takes its handles only once it is being sent, because a transport closes every body that it sends. That moment
// is when the transport has a connection for it, or else its first Read. The first Read alone could be too late: a server may
// answer the headers at once, so that Do returns, and the caller closes its Reader, before that Read.
//
// Example: a PUT is answered with a 307. Body 1 takes handles, is sent, and is closed. GetBody makes body 2, which has none yet.
// If the client follows the redirect, body 2 goes the way of body 1. If not, body 2 is garbage that holds no memory.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/core"
)

// NewRequest is http.NewRequestWithContext with ContentLength and GetBody set, so that redirects and retries send the body again.
// The request sends the bytes from body's present offset to its end, and does not move that offset.
//
// The caller closes body once Do has returned, and also if NewRequest fails or the request is never sent. Each body that net/http
// reads has handles of its own, so an upload that is still going on outlives that Close.
//
// The request's context is ctx with an httptrace hook added, which belongs to this request: make other requests from ctx itself.
// A nil ctx or body is core.ErrInvalid, and a closed body core.ErrClosed.
func NewRequest(ctx context.Context, method, url string, body *Reader) (*http.Request, error) {
	if ctx == nil {
		return nil, fmt.Errorf("%w: the context is nil", core.ErrInvalid)
	}
	start, err := body.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	if start >= body.Size() { // with any Body but NoBody, net/http takes a ContentLength of 0 to mean unknown
		request.GetBody = func() (io.ReadCloser, error) { return http.NoBody, nil }
		return request, nil
	}
	var newest atomic.Pointer[requestBody] // the body that the transport sends next
	newBody := func() io.ReadCloser {
		b := &requestBody{source: body, start: start}
		newest.Store(b)
		return b
	}
	request.Body = newBody()
	request.ContentLength = body.Size() - start
	request.GetBody = func() (io.ReadCloser, error) { return newBody(), body.cursor.check() }
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { newest.Load().open() }}
	return request.WithContext(httptrace.WithClientTrace(ctx, trace)), nil
}

// A requestBody is the body of one attempt to send a request.
type requestBody struct {
	source *Reader // the caller's
	start  int64

	once sync.Once // open or Close, whichever comes first, sets own or err
	own  *Reader
	err  error
}

// open takes the body's own handles, unless it has them already or is closed.
func (b *requestBody) open() {
	b.once.Do(func() {
		b.own, b.err = b.source.cursor.newReader(b.source.readers)
		if b.err == nil {
			b.own.cursor.offset = b.start
		}
	})
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.open()
	if b.err != nil {
		return 0, b.err
	}
	return b.own.Read(p)
}

func (b *requestBody) Close() error {
	b.once.Do(func() { b.err = errClosed })
	return b.own.Close() // a nil Reader closes too
}
