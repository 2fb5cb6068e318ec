package main

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/inspect"
	"github.com/allot/allot/core"
)

type settings struct {
	tenants  []string
	mostBody int64
	patience time.Duration
	caching  bool
}

type service struct {
	settings
	dev    *actors.Device
	shares map[string]*actors.Device
	cache  *cache.Cache
}

// newService gives each tenant a share. It sets aside an eighth of the memory, in equal parts, as the shares' Min, so that each
// tenant's small requests are served even while a greedy tenant holds all the rest.
func newService(dev *actors.Device, config settings) (*service, error) {
	stats, err := dev.Stats(context.Background())
	if err != nil {
		return nil, err
	}
	s := &service{settings: config, dev: dev, shares: map[string]*actors.Device{}}
	for _, name := range config.tenants {
		s.shares[name], err = dev.Share(actors.ShareConfig{Name: name, Min: stats.Limit / 8 / int64(len(config.tenants))})
		if err != nil {
			return nil, err
		}
	}
	for _, share := range s.shares { // find out now if the largest request could never fit
		claim, err := share.Claim(needs(config.mostBody))
		if err != nil {
			return nil, fmt.Errorf("the limit is too low: %w", err)
		}
		if err := claim.Close(context.Background()); err != nil {
			return nil, err
		}
	}
	s.cache, err = cache.Spawn(dev, cache.Config{Name: "results"})
	return s, err
}

func (s *service) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("PUT /gzip/{tenant}", s.upload)
	routes.HandleFunc("POST /gzip/{tenant}", s.upload)
	routes.Handle("GET /memory", inspect.Handler(s.dev))
	return routes
}

// needs returns the most memory that a request holds at once: its body, and the gzipped result, which for random bytes is a little
// larger than the body.
func needs(body int64) int64 { return 2*body + body/1000 + 256<<10 }

func (s *service) upload(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), s.patience)
	defer cancel()
	// A client that falls silent must not keep its memory. The end of ctx does not interrupt a read or a write of the
	// connection, so set deadlines that do.
	connection := http.NewResponseController(w)
	defer context.AfterFunc(ctx, func() {
		_ = errors.Join(connection.SetReadDeadline(time.Now()), connection.SetWriteDeadline(time.Now().Add(time.Second))) // the connection may be gone
	})()

	share := s.shares[r.PathValue("tenant")]
	switch {
	case share == nil:
		http.NotFound(w, r)
	case r.ContentLength > s.mostBody:
		refuse(w, &http.MaxBytesError{})
	default:
		if err := s.answer(ctx, w, r, share); err != nil {
			refuse(w, err)
		}
	}
}

// refuse answers with the status for err. It does not send err's text, which has other tenants' figures.
func refuse(w http.ResponseWriter, err error) {
	code := http.StatusBadRequest // the body broke off
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		code = http.StatusRequestEntityTooLarge
	} else if errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrClosed) || errors.Is(err, context.DeadlineExceeded) {
		code = http.StatusServiceUnavailable
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		code = http.StatusRequestTimeout
	}
	w.Header().Set("Connection", "close")
	http.Error(w, http.StatusText(code), code)
}

func (s *service) answer(ctx context.Context, w http.ResponseWriter, r *http.Request, share *actors.Device) error {
	most := s.mostBody
	if r.ContentLength >= 0 {
		most = r.ContentLength
	}
	claim, err := share.Claim(needs(most))
	if err != nil {
		return err
	}
	defer claim.Close(context.WithoutCancel(ctx))

	body, digest := bufferio.NewSpool(ctx, claim, actors.Tagged("body")), sha256.New()
	defer body.Close()
	if _, err := body.ReadFrom(io.TeeReader(http.MaxBytesReader(w, r.Body, most), digest)); err != nil {
		return err
	}
	key := fmt.Sprintf("%s/%x", r.PathValue("tenant"), digest.Sum(nil))
	if cached := s.cached(key); cached != nil {
		defer cached.Close()
		err := body.Close()
		if err == nil {
			send(w, cached, "hit")
		}
		return err
	}
	if err := claim.SetLimit(ctx, needs(body.Size())); err != nil { // a smaller claim lets more other requests run
		return err
	}

	result := bufferio.NewSpool(ctx, claim, actors.Tagged("result"))
	defer result.Close()
	if err := cmp.Or(compress(result, body), body.Close()); err != nil {
		return err
	}
	if s.caching {
		s.remember(key, result)
	}
	if _, err := result.Seek(0, io.SeekStart); err != nil {
		return err
	}
	send(w, result, "miss")
	return nil
}

// A compressor gathers gzip's many small writes, as one would for a file.
type compressor struct {
	zipper *gzip.Writer
	out    *bufio.Writer
}

var compressors = sync.Pool{New: func() any {
	zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for a bad level
	return &compressor{zipper, bufio.NewWriterSize(nil, 32<<10)}
}}

func compress(result, body *bufferio.Spool) error {
	c := compressors.Get().(*compressor)
	defer compressors.Put(c)
	c.out.Reset(result)
	c.zipper.Reset(c.out)
	if _, err := body.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := body.WriteTo(c.zipper); err != nil {
		return err
	}
	return cmp.Or(c.zipper.Close(), c.out.Flush())
}

type sizedBytes interface {
	io.WriterTo
	Size() int64
}

func send(w http.ResponseWriter, result sizedBytes, cache string) {
	w.Header().Set("Content-Type", "application/gzip")
	w.Header().Set("Content-Length", strconv.FormatInt(result.Size(), 10))
	w.Header().Set("X-Cache", cache)
	_, _ = result.WriteTo(w) // fails only if the client has gone
}
