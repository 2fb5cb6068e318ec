package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/trace"
)

const (
	// Events are read a batch at a time, so that the clock sees the device and not the parser.
	batchSize    = 4096
	closeTimeout = 10 * time.Second
)

type result struct {
	place                     core.Place
	page                      int64
	stats                     core.Stats
	events, skipped, leftOver int
	gaps, lost                int
	cards                     trace.Cards
	peakLive                  int64
	requests, waited          int
	plot                      plot
	elapsed                   time.Duration
}

type liveBuffer struct {
	actors.Buffer
	line int // of its allocation, which is also its stamp
}

type replayer struct {
	result
	dev              *actors.Device
	verify, plotting bool
	card             *card // nil without -ahead
	liveBytes        int64
	live             []liveBuffer // by slot
}

func replay(c config) (result, error) {
	file, err := c.openTrace()
	if err != nil {
		return result{}, err
	}
	defer file.Close()
	device, err := c.openDevice()
	if err != nil {
		return result{}, err
	}
	r := replayer{verify: c.verify, plotting: c.plot != "", result: result{place: device.Info().Place, page: int64(device.Info().Alignment)}}
	if pager, ok := device.(devices.Pager); ok {
		r.page = int64(pager.PageSize())
	}
	r.cards.Chosen = c.card
	r.dev, err = actors.SpawnDevice(nil, device, actors.WithLimit(c.limit))
	if err != nil {
		return result{}, err
	}
	if c.ahead > 0 {
		r.card = &card{most: c.ahead}
		r.card.stream, err = r.dev.NewStream()
	}
	if err == nil {
		err = r.play(file)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", c.traceName(), err)
	}
	err = errors.Join(err, r.finish())
	return r.result, err
}

func (r *replayer) play(file io.Reader) error {
	batch := make([]trace.Event, 0, batchSize)
	for event, err := range trace.EventsOf(file, &r.cards) {
		if err != nil {
			return err
		}
		if batch = append(batch, event); len(batch) == batchSize {
			if err := r.playBatch(batch); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	if err := r.playBatch(batch); err != nil || r.events > 0 {
		return err
	}
	return errors.New("there is no allocation to replay")
}

func (r *replayer) playBatch(batch []trace.Event) error {
	start := time.Now()
	for _, event := range batch {
		var err error
		switch event.Action {
		case trace.Allocate:
			r.events++
			err = r.allocate(event)
		case trace.Free:
			r.events++
			err = r.free(event.Slot)
		case trace.Skip:
			r.skipped++
		case trace.Gap:
			r.gaps, r.lost = r.gaps+1, r.lost+event.Size
		}
		if r.plotting && err == nil {
			err = r.plot.observe(event, r.dev, &start)
		}
		if err != nil && r.cards.InUse != nil {
			return fmt.Errorf("event %d: %w", event.Line, err)
		} else if err != nil {
			return fmt.Errorf("line %d: %w", event.Line, err)
		}
	}
	r.elapsed += time.Since(start)
	return nil
}

func (r *replayer) alloc(size int, aligned actors.AllocOption) (actors.Buffer, error) {
	if r.card != nil {
		return r.card.alloc(r.dev, size, aligned)
	}
	return r.dev.TryAlloc(size, aligned)
}

func (r *replayer) allocate(event trace.Event) error {
	buffer, err := r.alloc(event.Size, actors.AlignedTo(max(event.Alignment, 1)))
	if err != nil {
		return err
	}
	r.requests++
	r.liveBytes += int64(event.Size)
	r.peakLive = max(r.peakLive, r.liveBytes)
	if event.Slot == len(r.live) {
		r.live = append(r.live, liveBuffer{})
	}
	b := &r.live[event.Slot]
	*b = liveBuffer{buffer, event.Line}
	if !r.verify {
		return nil
	}
	return b.atBothEnds(func(stamp []byte, offset int64) error {
		_, err := b.WriteAt(stamp, offset)
		return err
	})
}

func (r *replayer) free(slot int) error {
	b := r.live[slot]
	r.live[slot] = liveBuffer{}
	r.liveBytes -= int64(b.Size())
	if r.card != nil {
		return errors.Join(r.card.launch(b.Buffer), b.Free())
	}
	if !r.verify {
		return b.Free()
	}
	err := b.atBothEnds(func(stamp []byte, offset int64) error {
		found := make([]byte, len(stamp))
		if _, err := b.ReadAt(found, offset); err != nil || bytes.Equal(found, stamp) {
			return err
		}
		return fmt.Errorf("the buffer of line %d was overwritten at offset %d", b.line, offset)
	})
	return errors.Join(err, b.Free())
}

func (b *liveBuffer) atBothEnds(use func(stamp []byte, offset int64) error) error {
	stamp := binary.LittleEndian.AppendUint64(nil, uint64(b.line))
	head := min(len(stamp), b.Size())
	tail := min(len(stamp), b.Size()-head)
	return errors.Join(use(stamp[:head], 0), use(stamp[:tail], int64(b.Size()-tail)))
}

// finish frees what the trace left live, and checks that the device then holds nothing.
func (r *replayer) finish() error {
	var errs []error
	for slot, b := range r.live {
		if b.Size() > 0 {
			r.leftOver++
			errs = append(errs, r.free(slot))
		}
	}
	if r.card != nil {
		r.waited, errs = r.card.waited, append(errs, r.card.catchUpTo(0))
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var err error
	r.stats, err = r.dev.Stats(ctx)
	errs = append(errs, err, r.dev.Close(ctx))
	closed, err := r.dev.Stats(context.Background())
	if closed.Reserved != 0 {
		err = fmt.Errorf("leak check: %d bytes are still reserved", closed.Reserved)
	}
	return errors.Join(append(errs, err)...)
}

func (r result) print(out io.Writer, c config) {
	row := func(name, format string, args ...any) {
		fmt.Fprintf(out, "%-16s"+format+"\n", append([]any{name}, args...)...)
	}
	size := func(n int64) string { return fmt.Sprintf("%d bytes (%s)", n, humanize.IBytes(uint64(n))) }
	overLive := func(n int64) float64 { return float64(n) / float64(r.peakLive) }

	row("trace", "%s", c.traceName())
	if r.cards.InUse != nil {
		row("card", "%d, of %v in the snapshot; -card chooses", r.cards.Chosen, r.cards.InUse)
	}
	row("device", "%v", r.place)
	row("events", "%d", r.events)
	if r.skipped > 0 {
		row("skipped", "%d rows: failures, empty buffers, or frees of buffers older than the trace", r.skipped)
	}
	if r.gaps > 0 {
		row("gaps", "%d, in which the log lost %d events: the figures below may be too low or too high", r.gaps, r.lost)
	}
	if r.cards.Warning != "" {
		row("warning", "%s", r.cards.Warning)
	}
	row("peak live", "%s", size(r.peakLive))
	row("peak reserved", "%s", size(r.stats.PeakReserved))
	row("ratio", "%.4f reserved over live", overLive(r.stats.PeakReserved))
	if c.minLimit {
		row("smallest limit", "%s, %.4f times peak live", size(r.stats.Limit), overLive(r.stats.Limit))
	}
	if c.ahead > 0 {
		row("waited for card", "%d of %d requests, with %d kernels queued", r.waited, r.requests, c.ahead)
	}
	row("driver calls", "%d", r.stats.DriverCalls)
	row("time per event", "%d ns", r.elapsed.Nanoseconds()/int64(r.events))
	if c.verify {
		row("verify", "ok: every stamp was intact")
	}
	row("leak check", "ok: 0 buffers and 0 bytes held, after freeing the %d that the trace left live", r.leftOver)
}
