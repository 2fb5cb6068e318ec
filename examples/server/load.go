package main

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// load has 20 clients of the first tenant send bodies of up to the largest size, and 60 of each other send small ones. It prints
// what each tenant got.
func load(ctx context.Context, url string, config settings, length time.Duration, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}
	defer client.CloseIdleConnections()
	tallies := make([]tally, len(config.tenants))
	var all sync.WaitGroup
	for i, tenant := range config.tenants {
		clients, most := 60, int64(64<<10)
		if i == 0 {
			clients, most = 20, config.mostBody
		}
		outcomes := make(chan outcome)
		all.Go(func() { tallies[i].gather(outcomes, clients) })
		for range clients {
			all.Go(func() {
				for ctx.Err() == nil {
					if o := upload(ctx, client, url+"/gzip/"+tenant, rand.Int64N(most)); ctx.Err() == nil {
						outcomes <- o
					}
				}
				outcomes <- outcome{isLast: true}
			})
		}
	}
	all.Wait()
	var err error
	for i, t := range tallies {
		slices.Sort(t.times)
		fmt.Fprintf(out, "%s: %d answers, %.1f MiB/s", config.tenants[i], len(t.times), float64(t.bytes)/(1<<20)/length.Seconds())
		if len(t.times) > 0 {
			fmt.Fprintf(out, ", p99 %v", t.times[len(t.times)*99/100].Round(time.Millisecond))
		}
		fmt.Fprintln(out)
		err = cmp.Or(err, t.err)
	}
	return err
}

type outcome struct {
	bytes  int64
	took   time.Duration
	err    error
	isLast bool // the client has ended
}

type tally struct {
	bytes int64
	times []time.Duration
	err   error
}

func (t *tally) gather(outcomes <-chan outcome, clients int) {
	for clients > 0 {
		switch o := <-outcomes; {
		case o.isLast:
			clients--
		case o.err != nil:
			t.err = o.err
		default:
			t.bytes, t.times = t.bytes+o.bytes, append(t.times, o.took)
		}
	}
}

// upload sends random bytes, without saying how many.
func upload(ctx context.Context, client *http.Client, url string, size int64) outcome {
	start := time.Now()
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, io.LimitReader(crand.Reader, size))
	if err != nil {
		return outcome{err: err}
	}
	response, err := client.Do(request)
	if err != nil {
		return outcome{err: err}
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return outcome{err: errors.New(response.Status)}
	}
	_, err = io.Copy(io.Discard, response.Body)
	return outcome{bytes: size, took: time.Since(start), err: err}
}
