// Command thumbnails answers an uploaded PNG, JPEG or GIF with a small JPEG. The standard decoders allocate on the Go heap, and yet
// the whole process stays under one total, however many clients come: a request for which there is no room waits.
//
//	thumbnails [-listen 127.0.0.1:8080] [-total 256]
//	curl --data-binary @photo.jpg http://127.0.0.1:8080/ >small.jpg
package main

import (
	"context"
	"flag"
	"fmt"
	"image"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the address; there is no authentication")
	total := flag.Int64("total", 256, "the MiB for the whole process; 0 means the container's limit")
	flag.Parse()
	if err := run(*address, *total<<20); err != nil {
		fmt.Fprintln(os.Stderr, "thumbnails:", err)
		os.Exit(1)
	}
}

func run(address string, total int64) error {
	devices.SetProcessLimit(total) // in a container, leave this out
	dev, err := actors.SpawnDevice(nil, devices.Host())
	if err != nil {
		return err
	}
	defer dev.Close(context.Background())
	return serve(address, handler(func(ctx context.Context, upload io.Reader) (image.Image, error) {
		return thumbnail(ctx, dev, upload)
	}))
}

func serve(address string, h http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening on http://" + listener.Addr().String())
	server := &http.Server{Handler: h, ReadTimeout: patience} // a client that falls silent must not keep its memory
	return server.Serve(listener)
}
