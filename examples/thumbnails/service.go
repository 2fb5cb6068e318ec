package main

import (
	"context"
	"errors"
	"fmt"
	"image"
	_ "image/gif"
	"image/jpeg"
	_ "image/png"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/core"
)

const (
	mostBody    = 32 << 20
	mostRequest = 192 << 20 // for a body and its decoder; it must fit in the total beside the rest of the program
	patience    = 2 * time.Minute
	side        = 128 // of a thumbnail, at most
)

var errTooLarge = errors.New("too large to decode")

// thumbnail has all that a request does about memory.
func thumbnail(ctx context.Context, dev *actors.Device, upload io.Reader) (image.Image, error) {
	// A request holds its body while it waits for room to decode. In claims, such requests cannot deadlock.
	claim, err := dev.Claim(mostRequest)
	if err != nil {
		return nil, err
	}
	defer claim.Close(context.WithoutCancel(ctx))

	body := bufferio.NewSpool(ctx, claim)
	defer body.Close()
	size, err := body.ReadFrom(upload)
	if err != nil {
		return nil, err
	}
	config, format, err := image.DecodeConfig(io.NewSectionReader(body, 0, size))
	if err != nil {
		return nil, err
	}

	// The decoder allocates by itself, so wait until there is room for that.
	need := decoderBytes(body, config, format)
	count, err := claim.Alloc(ctx, need, actors.CountOnly())
	if errors.Is(err, core.ErrTooLarge) {
		return nil, fmt.Errorf("%w: an image of %d by %d pixels needs at least %d MiB", errTooLarge, config.Width, config.Height, need>>20)
	}
	if err != nil {
		return nil, err
	}
	defer count.Free()
	return decodeAndShrink(io.NewSectionReader(body, 0, size))
}

// decodeAndShrink keeps no reference to the large image, which is so garbage by the time that its count is freed.
func decodeAndShrink(file io.Reader) (image.Image, error) {
	large, _, err := image.Decode(file)
	if err != nil {
		return nil, err
	}
	from := large.Bounds()
	if from.Empty() {
		return nil, errors.New("the image has no pixels")
	}
	step := (max(from.Dx(), from.Dy()) + side - 1) / side
	small := image.NewRGBA(image.Rect(0, 0, max(from.Dx()/step, 1), max(from.Dy()/step, 1)))
	for y := range small.Rect.Dy() {
		for x := range small.Rect.Dx() {
			small.Set(x, y, large.At(from.Min.X+x*step, from.Min.Y+y*step))
		}
	}
	return small, nil
}

// handler is the HTTP around a function that makes thumbnails.
func handler(shrink func(context.Context, io.Reader) (image.Image, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		small, err := shrink(ctx, http.MaxBytesReader(w, r.Body, mostBody))
		if err != nil {
			refuse(w, err)
			return
		}
		w.Header().Set("Content-Type", "image/jpeg")
		_ = jpeg.Encode(w, small, nil) // fails only if the client has gone
	}
}

func refuse(w http.ResponseWriter, err error) {
	_, isTooLong := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isTooLong || errors.Is(err, errTooLarge):
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
	case errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrTooLarge) || errors.Is(err, core.ErrClosed):
		log.Print(err) // it has the process's figures, which are not for clients
		http.Error(w, "short of memory", http.StatusServiceUnavailable)
	default:
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}
