package tests

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// More transfers than there are streams go to a device that stores one frame at a time, for longer than the timeout.
func TestBulkWritesWaitBehindOthersThatMove(t *testing.T) {
	if ranApart(t) {
		return
	}
	const writers, size, timeout = 24, 2 * MiB, time.Second
	var oneAtATime sync.Mutex

	slow := &Hooked{Device: devices.Sim(GiB), Before: func(method string) error {
		if method == "WriteAt" {
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			time.Sleep(timeout / 100)
		}
		return nil
	}}
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	far := serveDevice(t, server, slow)
	near, data := connect(t, client, far.PID(), actors.WithTimeout(timeout)), Pattern(1, size)
	var all sync.WaitGroup
	for range writers {
		own := Alloc(t, far, size)
		defer own.Free()
		b := Must(near.Buffer(own.Handle())).In(t)
		all.Go(func() { assert.NoError(t, ErrorOf(b.WriteAt(data, 0))) })
	}
	all.Wait()
}
