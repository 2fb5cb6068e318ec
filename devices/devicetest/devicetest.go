// Package devicetest checks that a devices.Device keeps its contract, and that of each optional interface that it has.
package devicetest

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// Run runs the suite as subtests of t. Each calls open for a fresh device, and closes it. The device needs room for
// 32 MiB, and for four pages if it has pages. Run it with -race.
func Run(t *testing.T, open func(t *testing.T) devices.Device) {
	for _, test := range []struct {
		name string
		run  func(subject)
	}{
		{"Info", subject.info},
		{"BlocksAreAlignedAndApart", subject.blocks},
		{"PartsOfABlock", subject.parts},
		{"ConcurrentAccess", subject.concurrent},
		{"TooMuchIsOutOfMemory", subject.tooMuch},
		{"HostMemory", subject.hostMemory},
		{"Zeroer", subject.zeroer},
		{"Copier", subject.copier},
		{"Pager", subject.pager},
		{"Streamer", subject.streamer},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := subject{t, open(t)}
			t.Cleanup(func() { s.ok("Close", s.device.Close()) })
			test.run(s)
		})
	}
}

type subject struct {
	*testing.T
	device devices.Device
}

// Large enough to cross any staging buffer or page, and a multiple of nothing.
const oddSize = 5<<20 + 13

func (s subject) ok(what string, err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%s: %v", what, err)
	}
}

func optional[T any](s subject) T {
	has, ok := s.device.(T)
	if !ok {
		s.Skip("the device does not have this interface")
	}
	return has
}

func (s subject) alloc(size int) core.Block {
	s.Helper()
	b, err := s.device.Alloc(size)
	s.ok("Alloc", err)
	s.Cleanup(func() { s.ok("Free", s.device.Free(b)) })
	if b.Size < size || b.Addr%uintptr(s.device.Info().Alignment) != 0 {
		s.Fatalf("Alloc(%d) gave %d bytes at %#x", size, b.Size, b.Addr)
	}
	return b
}

// fill writes bytes that depend on their address, and returns them.
func (s subject) fill(addr uintptr, size int) []byte {
	s.Helper()
	random, p := rand.New(rand.NewPCG(uint64(addr), uint64(size))), make([]byte, size)
	for i := range p {
		p[i] = byte(random.Uint32())
	}
	if err := s.device.WriteAt(p, addr); err != nil {
		s.Errorf("WriteAt: %v", err)
	}
	return p
}

func (s subject) expect(addr uintptr, want []byte) {
	s.Helper()
	got := bytes.Repeat([]byte{0xa5}, len(want))
	if err := s.device.ReadAt(got, addr); err != nil || !bytes.Equal(got, want) {
		s.Errorf("the %d bytes at %#x are not those stored (ReadAt: %v)", len(want), addr, err)
	}
}

func (s subject) info() {
	info := s.device.Info()
	if info.Place.Kind == "" || info.Capacity < 1 || info.Alignment < 1 || info.Alignment&(info.Alignment-1) != 0 {
		s.Errorf("Info is %+v; it needs a kind, a capacity, and an alignment that is a power of two", info)
	}
	if s.alloc(1); s.device.Info() != info {
		s.Error("Info changed")
	}
}

func (s subject) blocks() {
	stored := map[core.Block][]byte{}
	for _, size := range []int{1, 1, 63, 256, 257, 4096, 70_001, 2 << 20} {
		b := s.alloc(size)
		if stored[b] != nil {
			s.Fatalf("%#x was given twice", b.Addr)
		}
		stored[b] = s.fill(b.Addr, b.Size)
	}
	for b, want := range stored {
		s.expect(b.Addr, want)
	}
}

func (s subject) parts() {
	b := s.alloc(oddSize)
	want := s.fill(b.Addr, oddSize)
	for _, part := range [][2]int{{0, 1}, {oddSize - 1, 1}, {4095, 2}, {2<<20 - 7, 99}} {
		addr := b.Addr + uintptr(part[0])
		copy(want[part[0]:], s.fill(addr, part[1]))
		s.expect(addr, want[part[0]:][:part[1]])
	}
	s.expect(b.Addr, want)
}

func (s subject) concurrent() {
	const workers, each = 8, 10_001
	b := s.alloc(workers * each)
	var group sync.WaitGroup
	defer group.Wait()
	for i := range uintptr(workers) {
		group.Go(func() {
			for size := each - 10; size <= each; size++ {
				s.expect(b.Addr+i*each, s.fill(b.Addr+i*each, size))
			}
		})
	}
	for range workers {
		s.alloc(each)
	}
}

func (s subject) tooMuch() {
	info := s.device.Info()
	most := info.Capacity
	if info.Place.Kind == "host" || info.Place.Kind == "heap" {
		most = math.MaxInt / 2 // their capacity is the container's, which may grow
	}
	for _, size := range []int64{min(most, math.MaxInt-1) + 1, math.MaxInt} {
		if _, err := s.device.Alloc(int(size)); !errors.Is(err, core.ErrOutOfMemory) {
			s.Errorf("Alloc(%d) gave %v, and not core.ErrOutOfMemory", size, err)
		}
	}
	s.alloc(1)
}

func (s subject) hostMemory() {
	host, b := optional[devices.HostMemory](s), s.alloc(1000)
	want := s.fill(b.Addr, 1000)
	p := host.Bytes(b.Addr+10, 100)
	if !bytes.Equal(p, want[10:110]) || cap(p) != 100 {
		s.Fatalf("Bytes gave other bytes, or %d with room for %d, for 100", len(p), cap(p))
	}
	p[0]++
	want[10]++
	s.expect(b.Addr, want)
}

func (s subject) zeroer() {
	zeroer, b := optional[devices.Zeroer](s), s.alloc(oddSize)
	want := s.fill(b.Addr, oddSize)
	s.ok("Zero", zeroer.Zero(b.Addr+3, oddSize-5))
	clear(want[3 : oddSize-2])
	s.expect(b.Addr, want)
}

func (s subject) copier() {
	copier, dst, src := optional[devices.Copier](s), s.alloc(oddSize), s.alloc(oddSize)
	want, from := s.fill(dst.Addr, oddSize), s.fill(src.Addr, oddSize)
	if err := copier.CopyFrom(dst.Addr+1, s.device, src.Addr+2, oddSize-3); !errors.Is(err, errors.ErrUnsupported) {
		s.ok("CopyFrom", err)
		copy(want[1:], from[2:oddSize-1])
	}
	s.expect(dst.Addr, want)
}

func (s subject) pager() {
	pager := optional[devices.Pager](s)
	page := pager.PageSize()
	region, err := pager.Reserve(64 * page)
	s.ok("Reserve", err)
	defer func() { s.ok("Release", pager.Release(region)) }()
	if page&(page-1) != 0 || region.Addr%uintptr(page) != 0 || region.Size != 64*page {
		s.Fatalf("pages are of %d bytes, and Reserve gave %d at %#x for 64", page, region.Size, region.Addr)
	}
	pages := func(first, count int) core.Block {
		return core.Block{Addr: region.Addr + uintptr(first*page), Size: count * page}
	}
	s.ok("Commit", pager.Commit(pages(5, 2)))
	s.ok("Commit", pager.Commit(pages(7, 2)))
	want := s.fill(pages(5, 4).Addr, 4*page)
	s.expect(pages(5, 4).Addr, want)

	s.ok("Decommit of parts of two commits", pager.Decommit(pages(6, 2)))
	s.ok("Commit after Decommit", pager.Commit(pages(6, 1)))
	copy(want[page:], s.fill(pages(6, 1).Addr, page))
	s.expect(pages(5, 2).Addr, want[:2*page])
	s.expect(pages(8, 1).Addr, want[3*page:])
}

func (s subject) streamer() {
	streamer := optional[devices.Streamer](s)
	blocks := [...]core.Block{s.alloc(oddSize), s.alloc(oddSize), s.alloc(oddSize)}
	want := s.fill(blocks[0].Addr, oddSize)
	var last devices.Event
	for i := range 2 {
		stream, err := streamer.NewStream()
		s.ok("NewStream", err)
		s.Cleanup(func() { s.ok("Stream.Close", errors.Join(stream.Wait(), stream.Close())) })
		if last != nil {
			s.ok("After", stream.After(last))
		}
		s.ok("Stream.Copy", stream.Copy(s.device, blocks[i+1].Addr, s.device, blocks[i].Addr, oddSize))
		failed := errors.New("launch failed")
		if err := stream.Run(func(uintptr) error { return failed }); !errors.Is(err, failed) {
			s.Errorf("Run gave %v, and not the error of launch", err)
		}
		event, err := stream.Record()
		s.ok("Record", err)
		s.Cleanup(func() { s.ok("Event.Close", errors.Join(event.Wait(), event.Close())) })
		last = event
	}
	if s.ok("Event.Wait", last.Wait()); !last.Done() {
		s.Error("an event is not Done after Wait")
	}
	s.expect(blocks[2].Addr, want)
}
