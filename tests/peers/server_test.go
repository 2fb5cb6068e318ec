package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
)

const serverLimit, mostBody = 256 << 20, 64 << 20

// TestMain lets this binary be the rival of examples/server, or a cache's contestant, in a process of its own.
func TestMain(m *testing.M) {
	if name := os.Getenv("CACHE_CONTESTANT"); name != "" {
		serveLookups(caches[name]())
		return
	}
	if os.Getenv("SEMAPHORE_SERVER") == "" {
		os.Exit(m.Run())
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println("listening on http://" + listener.Addr().String())
	check(http.Serve(listener, semaphoreService()))
}

// semaphoreService is examples/server without its cache, as it would be written without allot.
func semaphoreService() http.HandlerFunc {
	const worstCase = 2 * mostBody // a little too low, in its favour: two fit the limit
	budget := semaphore.NewWeighted(serverLimit)
	buffers := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	zippers := sync.Pool{New: func() any { return must(gzip.NewWriterLevel(nil, gzip.BestSpeed)) }}
	return func(w http.ResponseWriter, r *http.Request) {
		if budget.Acquire(r.Context(), worstCase) != nil {
			return
		}
		defer budget.Release(worstCase)
		body, result := buffers.Get().(*bytes.Buffer), buffers.Get().(*bytes.Buffer)
		defer buffers.Put(body)
		defer buffers.Put(result)
		body.Reset()
		result.Reset()
		if _, err := body.ReadFrom(io.TeeReader(http.MaxBytesReader(w, r.Body, mostBody), sha256.New())); err != nil {
			http.Error(w, "", http.StatusBadRequest)
			return
		}
		zipper := zippers.Get().(*gzip.Writer)
		zipper.Reset(result)
		must(body.WriteTo(zipper))
		check(zipper.Close())
		zippers.Put(zipper)
		w.Header().Set("Content-Length", strconv.Itoa(result.Len()))
		_, _ = result.WriteTo(w) // the client has gone
	}
}

// A pacedBody arrives at a rate, as over a network.
type pacedBody struct {
	rest  []byte
	sent  int
	start time.Time
}

func (b *pacedBody) Read(p []byte) (int, error) {
	const bytesPerSecond = 25 << 20
	if len(b.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(p, b.rest)
	b.rest, b.sent = b.rest[n:], b.sent+n
	time.Sleep(time.Until(b.start.Add(time.Duration(b.sent) * time.Second / bytesPerSecond)))
	return n, nil
}

// loadServer has 40 clients of one tenant send 1 to 64 MiB, and 160 of another 1 to 64 KiB, with a pause of about 100 ms between
// requests. No body says its length. Requests that are open at the end are finished and counted.
func loadServer(b *testing.B, url string, paced bool) {
	const length = 20 * time.Second
	noise := make([]byte, mostBody)
	for i := range noise {
		noise[i] = byte(rand.IntN(16)) // it compresses to about half
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 200}}
	defer client.CloseIdleConnections()
	start, waits := time.Now(), make([][]time.Duration, 200)
	var sent atomic.Int64
	var clients sync.WaitGroup
	for i := range waits {
		random, tenant, unit := rand.New(rand.NewPCG(1, uint64(i))), "bob", 1<<10
		if i < 40 {
			tenant, unit = "alice", 1<<20
		}
		clients.Go(func() {
			for time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond); time.Since(start) < length; {
				data, began := noise[:int(float64(unit)*math.Pow(64, random.Float64()))], time.Now()
				var body io.Reader = struct{ io.Reader }{bytes.NewReader(data)}
				if paced {
					body = &pacedBody{rest: data, start: began}
				}
				response := must(client.Post(url+"/gzip/"+tenant, "", body))
				must(io.Copy(io.Discard, response.Body))
				check(response.Body.Close())
				assert.Equal(b, http.StatusOK, response.StatusCode)
				sent.Add(int64(len(data)))
				waits[i] = append(waits[i], time.Since(began))
				time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
			}
		})
	}
	clients.Wait()
	small := slices.Sorted(slices.Values(slices.Concat(waits[40:]...)))
	b.ReportMetric(float64(sent.Load())/(1<<20)/time.Since(start).Seconds(), "MiB/s")
	b.ReportMetric(float64(len(slices.Concat(waits...)))/time.Since(start).Seconds(), "requests/s")
	b.ReportMetric(small[len(small)*99/100].Seconds(), "small-p99-s")
}

func fetch(url string) string {
	response := must(http.Get(url))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

// Run it with -benchtime 1x. It reads resident memory from Linux's /proc.
func BenchmarkServer(b *testing.B) {
	example := filepath.Join(b.TempDir(), "server")
	require.NoError(b, exec.Command("go", "-C", "../..", "build", "-o", example, "./examples/server").Run())
	for _, paced := range []bool{false, true} {
		for _, name := range []string{"allot", "semaphore"} {
			b.Run(fmt.Sprintf("paced=%t/server=%s", paced, name), func(b *testing.B) {
				server := exec.CommandContext(b.Context(), example, "-listen", "127.0.0.1:0", "-cache=false")
				if name == "semaphore" {
					server = exec.CommandContext(b.Context(), os.Args[0])
					server.Env = append(os.Environ(), "SEMAPHORE_SERVER=1")
				}
				output := must(server.StdoutPipe())
				require.NoError(b, server.Start())
				b.Cleanup(func() { _ = server.Wait() }) // it is killed
				var url string
				must(fmt.Fscanf(output, "listening on %s\n", &url))
				loadServer(b, url, paced)
				b.ReportMetric(peakResidentMiB(server.Process.Pid), "peak-resident-MiB")
				if name == "allot" {
					time.Sleep(30 * time.Second)
					require.Contains(b, fetch(url+"/memory?format=json"), `"kind":"device","allocated":0,"reserved":0,`)
				}
			})
		}
	}
}

func peakResidentMiB(pid int) float64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))
	kiB := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]
	return must(strconv.ParseFloat(string(kiB), 64)) / 1024
}
