// Command server gzips uploads of unknown length for several tenants, and caches the results, all under one budget.
//
//	server [-listen 127.0.0.1:8080] [-limit 256MiB] [-tenants alice,bob] [-cache=false] [-load 10s]
//	curl -T FILE http://127.0.0.1:8080/gzip/alice >FILE.gz
//
// /memory shows where the memory is. Ctrl-C ends the server with a leak check.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	if err := run(ctx, os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "server:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	flags := flag.NewFlagSet("server", flag.ExitOnError)
	address := flags.String("listen", "127.0.0.1:8080", "the address; there is no authentication")
	limitText := flags.String("limit", "256MiB", "the memory for bodies, results and the cache")
	tenants := flags.String("tenants", "alice,bob", "their names")
	caching := flags.Bool("cache", true, "keep recent results in the memory that is spare")
	patience := flags.Duration("timeout", time.Minute, "for each request")
	loadFor := flags.Duration("load", 0, "send requests to itself for this long, print the figures, and end")
	_ = flags.Parse(args) // it exits on an error
	limit, err := humanize.ParseBytes(*limitText)
	if err != nil || strings.Contains(*limitText, ",") || limit > 1<<50 {
		return fmt.Errorf("-limit is %q; write a size such as 256MiB", *limitText)
	}

	dev, err := actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(int64(limit)), actors.WithName("memory"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeAndCheck(dev, out)) }()
	settings := settings{tenants: strings.Split(*tenants, ","), mostBody: 64 << 20, patience: *patience, caching: *caching}
	service, err := newService(dev, settings)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	server := &http.Server{Handler: service.routes(), ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx }}
	served := make(chan error, 1)
	go func() {
		defer stop()
		served <- server.Serve(listener)
	}()
	url := "http://" + listener.Addr().String()
	fmt.Fprintln(out, "listening on", url)

	if *loadFor > 0 {
		err = load(ctx, url, settings, *loadFor, out)
		stop()
	}
	<-ctx.Done()
	err = errors.Join(err, server.Shutdown(context.WithoutCancel(ctx)))
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		return errors.Join(err, serveErr)
	}
	return err
}

func closeAndCheck(dev *actors.Device, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := dev.Close(ctx); err != nil {
		return err // it lists the buffers that are out
	}
	stats, err := dev.Stats(ctx)
	fmt.Fprintf(out, "no leaks; at most %d of %d MiB were in use\n", stats.PeakAllocated>>20, stats.Limit>>20)
	return err
}
