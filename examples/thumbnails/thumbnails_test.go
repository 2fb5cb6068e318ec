package main

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

const total, clients = 256 * MiB, 200

// TestMain lets this binary be a server, so that its resident memory is measured without the clients'.
func TestMain(m *testing.M) {
	const address = "127.0.0.1:0"
	switch os.Getenv("THUMBNAILS_SERVER") {
	case "allot":
		log.Fatal(run(address, total))
	case "GOMEMLIMIT":
		log.Fatal(serve(address, handler(withoutAllot)))
	case "semaphore":
		turns := make(chan struct{}, 2)
		log.Fatal(serve(address, handler(func(ctx context.Context, upload io.Reader) (image.Image, error) {
			turns <- struct{}{}
			defer func() { <-turns }()
			return withoutAllot(ctx, upload)
		})))
	}
	leaktest.Main(m)
}

func withoutAllot(_ context.Context, upload io.Reader) (image.Image, error) {
	return decodeAndShrink(upload)
}

// load starts a server, and has each client send some files without a pause.
func load(t testing.TB, kind string, files [][]byte, each int) (perSecond float64, peak int) {
	if runtime.GOOS != "linux" {
		t.Skip("the peak comes from /proc")
	}
	server := platform.CommandContext(t.Context(), os.Args[0])
	server.Env, server.Stderr = append(os.Environ(), "THUMBNAILS_SERVER="+kind), os.Stderr
	if kind != "allot" {
		server.Env = append(server.Env, "GOMEMLIMIT=230MiB") // 90% of the total
	}
	output := Must(server.StdoutPipe()).In(t)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // it is killed
	var url string
	Must(fmt.Fscanf(output, "listening on %s\n", &url)).In(t)

	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	defer client.CloseIdleConnections()
	start := time.Now()
	var all sync.WaitGroup
	for i := range clients {
		all.Go(func() {
			for j := range each {
				response, err := client.Post(url, "", bytes.NewReader(files[(i+j)%len(files)]))
				if assert.NoError(t, err) {
					answer, _ := io.ReadAll(response.Body)
					assert.NoError(t, response.Body.Close())
					assert.Equal(t, http.StatusOK, response.StatusCode, "%s", answer)
				}
			}
		})
	}
	all.Wait()
	perSecond = float64(clients*each) / time.Since(start).Seconds()
	status := Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", server.Process.Pid))).In(t)
	kib := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]
	return perSecond, Must(strconv.Atoi(string(kib))).In(t) * KiB
}

func inOrder(files map[string][]byte) (list [][]byte) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		list = append(list, files[name])
	}
	return list
}

func TestEagerClientsAllSucceedUnderTheTotal(t *testing.T) {
	if RaceDetector() {
		t.Skip("the detector's own memory is in nobody's count")
	}
	_, peak := load(t, "allot", inOrder(samples(500)), 1)
	require.Less(t, peak, total)
}

// Run it with -benchtime 1x.
func BenchmarkThumbnails(b *testing.B) {
	files := inOrder(samples(1000))
	for _, kind := range []string{"allot", "GOMEMLIMIT", "semaphore"} {
		b.Run(kind, func(b *testing.B) {
			perSecond, peak := load(b, kind, files, 2)
			b.ReportMetric(perSecond, "requests/s")
			b.ReportMetric(float64(peak)/MiB, "peak-resident-MiB")
		})
	}
}

func TestTheCountCoversWhatTheDecoderAllocates(t *testing.T) {
	files := samples(400)
	files["gray JPEG"] = progressiveJPEG(1000, 1000, "\x01")
	files["RGB JPEG"] = progressiveJPEG(1000, 1000, "RGB")
	files["CMYK JPEG"] = progressiveJPEG(1000, 1000, "CMYK")
	files["padded JPEG"] = slices.Insert(progressiveJPEG(1000, 1000, "\x01\x02\x03"), 2, 0xff)
	files["flat PNG"] = interlacedPNG(100_000, 8)
	for name, file := range files {
		config, format, err := image.DecodeConfig(bytes.NewReader(file))
		require.NoError(t, err, name)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, ErrorOf(decodeAndShrink(bytes.NewReader(file))), name)
		runtime.ReadMemStats(&after)
		counted, allocated := decoderBytes(bytes.NewReader(file), config, format), int(after.TotalAlloc-before.TotalAlloc)
		assert.LessOrEqual(t, allocated, counted, name)
		assert.Less(t, counted, allocated*3/2+MiB, name)
	}
}

func TestAnswersAndRefusals(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	post := func(file []byte) *httptest.ResponseRecorder {
		response := httptest.NewRecorder()
		handler(func(ctx context.Context, upload io.Reader) (image.Image, error) {
			return thumbnail(ctx, dev, upload)
		})(response, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(file)))
		return response
	}
	small, _, err := image.DecodeConfig(post(interlacedPNG(512, 256)).Body)
	require.NoError(t, err)
	require.Equal(t, [2]int{128, 64}, [2]int{small.Width, small.Height})

	// These have no pixels, so a decoder would have called them broken.
	for _, side := range []int{4000, 1 << 29} {
		refusal := post(pngHeader(side, side))
		require.Equal(t, http.StatusRequestEntityTooLarge, refusal.Code)
		require.Contains(t, refusal.Body.String(), fmt.Sprintf("an image of %d by %d pixels needs at least", side, side))
	}
	require.Equal(t, http.StatusRequestEntityTooLarge, post(make([]byte, mostBody+1)).Code)
	require.Equal(t, http.StatusBadRequest, post(pngHeader(10, 10)).Code)
	require.Equal(t, http.StatusBadRequest, post(nil).Code)
}
