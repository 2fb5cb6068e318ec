package main

import (
	"errors"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// A card stands for one that the program runs ahead of: it ends a kernel only when too many are queued, or the program waits.
type card struct {
	stream *actors.Stream
	most   int
	queued []kernel
	waited int // requests
}

type kernel struct {
	mayEnd chan struct{}
	ended  *actors.Fence
}

// launch queues a kernel that uses a buffer.
func (c *card) launch(uses actors.Buffer) error {
	k := kernel{mayEnd: make(chan struct{})}
	err := c.stream.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { <-k.mayEnd }) }, uses)
	if err == nil {
		k.ended, err = c.stream.Fence()
	}
	if err != nil {
		close(k.mayEnd)
		return err
	}
	c.queued = append(c.queued, k)
	return c.catchUpTo(c.most)
}

// catchUpTo ends kernels until so many are left.
func (c *card) catchUpTo(left int) error {
	if len(c.queued) <= left {
		return nil
	}
	ending := c.queued[:len(c.queued)-left]
	c.queued = c.queued[len(ending):]
	for _, k := range ending {
		close(k.mayEnd)
	}
	last := ending[len(ending)-1].ended
	<-last.Done()
	return last.Err()
}

// alloc waits for the card, one kernel at a time, if the request does not fit.
func (c *card) alloc(dev *actors.Device, size int, aligned actors.AllocOption) (actors.Buffer, error) {
	b, err := dev.TryAlloc(size, aligned, actors.OnStream(c.stream))
	if errors.Is(err, core.ErrOutOfMemory) {
		c.waited++
	}
	for errors.Is(err, core.ErrOutOfMemory) && len(c.queued) > 0 {
		if err := c.catchUpTo(len(c.queued) - 1); err != nil {
			return b, err
		}
		b, err = dev.TryAlloc(size, aligned, actors.OnStream(c.stream))
	}
	return b, err
}
