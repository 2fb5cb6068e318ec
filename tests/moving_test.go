package tests

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestAMovedPageIsNotTakenForAFreshOne(t *testing.T) {
	for name, alloc := range map[string]func(*actors.Device) actors.Buffer{
		"Zeroed": func(dev *actors.Device) actors.Buffer { return Alloc(t, dev, 3*MiB, actors.Zeroed()) },
		"share":  func(dev *actors.Device) actors.Buffer { return Alloc(t, Share(t, dev, "", 0, 4*MiB), 3*MiB) },
	} {
		dev := PlainDevice(t, devices.Host(), actors.WithLimit(8*MiB))
		var buffers [8]actors.Buffer
		for i := range buffers {
			buffers[i] = Alloc(t, dev, MiB)
			Write(t, buffers[i], bytes.Repeat([]byte{7}, MiB))
		}
		Free(t, buffers[0], buffers[2], buffers[4], buffers[6]) // no hole holds the next
		moved := alloc(dev)
		require.Equal(t, 3*MiB, bytes.Count(Contents(t, moved), []byte{0}), name)
		Free(t, moved, buffers[1], buffers[3], buffers[5], buffers[7])
	}
}
