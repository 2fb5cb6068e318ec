package bufferio_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/devices"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleNewSpool() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)
	claim := must(dev.Claim(64 << 20)) // a spool holds its segments while it waits for the next
	defer claim.Close(ctx)

	spool := bufferio.NewSpool(ctx, claim)
	defer spool.Close()
	must(spool.ReadFrom(strings.NewReader("a body of unknown length")))
	must(spool.Seek(0, io.SeekStart))
	fmt.Println(string(must(io.ReadAll(spool))))
	// Output: a body of unknown length
}

func ExampleNewRequest() {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("the server got", string(must(io.ReadAll(r.Body))))
	}))
	defer server.Close()
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)

	buffer := must(dev.Alloc(ctx, 5))
	defer buffer.Free() // is safe even if net/http is still reading
	copy(must(buffer.Bytes()), "hello")
	body := must(bufferio.NewReader(buffer))
	defer body.Close()
	response := must(server.Client().Do(must(bufferio.NewRequest(ctx, "PUT", server.URL, body))))
	defer response.Body.Close()
	// Output: the server got hello
}
