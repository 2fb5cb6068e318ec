package memory

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
)

// ErrLater means that the allocator has given back as much as one turn may. A later turn can go on.
var ErrLater = errors.New("allot: the cache is on its way back")

// ErrFetching means that the driver is getting a chunk for the request, outside the turns.
var ErrFetching = errors.New("allot: the driver is getting memory")

const (
	// A turn gives back about this many bytes of pages, which takes a few milliseconds. A call counts as at least a 256th of it.
	hostBytesInATurn, cardBytesInATurn = 32 << 20, 128 << 20
	// A chunk of this size or more is fetched outside the turns, since pinning takes about 1 ms for each MiB.
	slowChunk = 8 << 20
	// These bound the calls outside the turns, since each call of the driver that waits takes a thread.
	mostFreeing, mostFetching = 4, 4
	// A free that failed is tried again by a Flush, and this often while memory is short.
	retryFreeEvery = 100 * time.Millisecond
)

// background is the work of a driver that does not fit in the turn that asks for it.
type background struct {
	completed uint64 // counts the tasks that have ended
	onEnd     func() // follows each task, in the turn that ends it
	running   sync.WaitGroup

	turnBytes, spent int  // turnBytes is 0 if there is no bound
	paused           bool // no more pages go back until a later turn

	// Frees that can wait for a GPU stay reserved until they end.
	toFree    []core.Block
	freeing   int
	failed    []core.Block
	retriedAt time.Time
	freeErr   error // kept until a Flush or Close reports it

	fetchFrom int // the least chunk that is fetched outside the turns, or 0
	fetches   []*fetch
}

// A fetch is a chunk that was asked of the driver. It is reserved from then on, and is cache once it has come.
type fetch struct {
	size  int
	ended bool
	// offered says that the chunk's request has had a turn in which to take it. Before that, a request that needs the room must not give
	// the chunk back, or two requests could undo each other's fetch for ever.
	offered bool
	block   core.Block
	err     error
}

func (d *driver) ended() {
	d.completed++
	d.onEnd()
}

// outside runs a call of the driver on a goroutine, and then end in a turn.
func (d *driver) outside(call func() error, end func(error)) {
	d.running.Add(1)
	fault.Go(d.info.Place, call, func(err error) {
		d.post(func() {
			end(err)
			d.ended()
		})
		d.running.Done()
	})
}

// spend counts pages that went back, and lets other calls have their turns once that is enough.
func (d *driver) spend(bytes int) {
	d.spent += max(bytes, d.turnBytes/256)
	if d.turnBytes == 0 || d.spent < d.turnBytes {
		return
	}
	d.paused = true
	d.post(func() {
		d.paused, d.spent = false, 0
		d.ended()
	})
}

func (d *driver) pendingFrees() int { return d.freeing + len(d.toFree) }

func (d *driver) freeOutside(block core.Block) {
	delete(d.blocks, block)
	if d.freeing == mostFreeing {
		d.toFree = append(d.toFree, block)
		return
	}
	d.freeing++
	d.outside(func() error { return d.device.Free(block) }, func(err error) {
		d.freeing--
		if err == nil {
			d.returned(block.Size)
		} else {
			d.blocks[block] = struct{}{}
			d.failed = append(d.failed, block)
			d.freeErr = cmp.Or(d.freeErr, err)
		}
		if len(d.toFree) > 0 {
			next := d.toFree[0]
			d.toFree = d.toFree[1:]
			d.freeOutside(next)
		}
	})
}

// returnLeftovers gives back the chunks that the allocator does not know of: those that nobody took, and failed frees.
func (d *driver) returnLeftovers(retry bool) {
	d.fetches = slices.DeleteFunc(d.fetches, func(f *fetch) bool {
		if f.offered && f.err == nil {
			d.freeOutside(f.block)
		}
		return f.offered
	})
	if retry {
		for _, block := range d.failed {
			d.freeOutside(block)
		}
		d.failed, d.retriedAt = nil, time.Now()
	}
}

// hasRoom reports whether the limit allows a chunk. If not, it starts what could make room.
func (d *driver) hasRoom(size int) bool {
	if int64(size) <= d.space()-d.reserved {
		return true
	}
	d.refused = len(d.failed) > 0 // only a later attempt retries them
	d.returnLeftovers(d.refused && time.Since(d.retriedAt) >= retryFreeEvery)
	return false
}

func (d *driver) isFetching() bool {
	return slices.ContainsFunc(d.fetches, func(f *fetch) bool { return !f.offered })
}

// fetch gives a chunk that has come. Otherwise it gives ErrFetching, and starts to get one if it may.
func (d *driver) fetch(size int) (core.Block, error) {
	at := slices.IndexFunc(d.fetches, func(f *fetch) bool { return f.size == size })
	switch {
	case at >= 0 && d.fetches[at].ended:
		f := d.fetches[at]
		d.fetches = slices.Delete(d.fetches, at, at+1)
		d.chunks++
		d.refused = errors.Is(f.err, core.ErrOutOfMemory)
		return f.block, f.err
	case at >= 0: // it is on its way
	case !d.hasRoom(size):
		return core.Block{}, core.ErrOutOfMemory
	case len(d.fetches) == mostFetching:
		d.returnLeftovers(false)
	default:
		if err := d.pass(size, false); err != nil {
			return core.Block{}, err
		}
		d.startFetch(&fetch{size: size})
	}
	return core.Block{}, ErrFetching
}

func (d *driver) startFetch(f *fetch) {
	d.fetches = append(d.fetches, f)
	d.reserved += int64(f.size)
	room := d.space() - d.reserved
	d.outside(func() (err error) {
		f.block, err = d.device.Alloc(f.size)
		if err == nil && int64(f.block.Size-f.size) > room { // the device rounded up, past the limit
			err = errors.Join(core.ErrOutOfMemory, d.device.Free(f.block))
		}
		return err
	}, func(err error) {
		d.reserved -= int64(f.size)
		f.ended, f.err = true, err
		if err == nil {
			d.blocks[f.block] = struct{}{}
			d.took(f.block)
		}
		d.post(func() {
			f.offered = true
			d.ended()
		})
	})
}
