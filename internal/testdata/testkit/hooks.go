package testkit

import (
	"sync/atomic"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// Hooked calls a hook before each method of a device. An error from the hook is the method's.
type Hooked struct {
	devices.Device
	Before    func(method string) error
	FreeWaits bool
}

func (h *Hooked) Info() devices.Info {
	info := h.Device.Info()
	info.FreeWaits = h.FreeWaits
	return info
}

func (h *Hooked) call(method string, do func() error) error {
	if err := h.Before(method); err != nil {
		return err
	}
	return do()
}

func (h *Hooked) Alloc(size int) (core.Block, error) {
	if err := h.Before("Alloc"); err != nil {
		return core.Block{}, err
	}
	return h.Device.Alloc(size)
}

func (h *Hooked) Free(b core.Block) error {
	return h.call("Free", func() error { return h.Device.Free(b) })
}

func (h *Hooked) ReadAt(p []byte, addr uintptr) error {
	return h.call("ReadAt", func() error { return h.Device.ReadAt(p, addr) })
}

func (h *Hooked) WriteAt(p []byte, addr uintptr) error {
	return h.call("WriteAt", func() error { return h.Device.WriteAt(p, addr) })
}

func (h *Hooked) Close() error { return h.call("Close", h.Device.Close) }

// hookedPager is hooked, with pages.
type hookedPager struct {
	Hooked
	devices.Pager
}

func HookPager(d devices.Device, before func(method string) error) *hookedPager {
	return &hookedPager{Hooked{Device: d, Before: before}, d.(devices.Pager)}
}

func (h *hookedPager) Commit(b core.Block) error {
	return h.call("Commit", func() error { return h.Pager.Commit(b) })
}

func (h *hookedPager) Decommit(b core.Block) error {
	return h.call("Decommit", func() error { return h.Pager.Decommit(b) })
}

// A Barrier stops calls of one method, once it is armed, until it is opened.
type Barrier struct {
	method          string
	Armed           atomic.Bool
	Reached, opened chan struct{}
}

func NewBarrier(method string) *Barrier {
	b := &Barrier{method: method, Reached: make(chan struct{}, 1000), opened: make(chan struct{})}
	b.Armed.Store(true)
	return b
}

func (b *Barrier) Hook(method string) error {
	if method == b.method && b.Armed.Load() {
		b.Reached <- struct{}{}
		<-b.opened
	}
	return nil
}

func (b *Barrier) Open() {
	b.Armed.Store(false)
	close(b.opened)
}
