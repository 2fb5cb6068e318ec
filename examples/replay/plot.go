package main

import (
	"bytes"
	"context"
	"fmt"
	"html"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/internal/trace"
)

const mostPoints = 1024

// A point has the highest figures of a run of events, so that no peak is lost.
type point struct{ live, reserved int64 }

// A plot takes the same memory for any length of trace: when it is full, its points merge in pairs.
type plot struct {
	points        []point
	live          int64
	events, shift int // each point covers 1<<shift events
}

// observe moves the clock's start past its own call to the device.
func (p *plot) observe(event trace.Event, dev *actors.Device, start *time.Time) error {
	switch event.Action {
	case trace.Allocate:
		p.live += int64(event.Size)
	case trace.Free:
		p.live -= int64(event.Size)
	default:
		return nil
	}
	if p.events>>p.shift == mostPoints {
		for i := range mostPoints / 2 {
			a, b := p.points[2*i], p.points[2*i+1]
			p.points[i] = point{max(a.live, b.live), max(a.reserved, b.reserved)}
		}
		p.points, p.shift = p.points[:mostPoints/2], p.shift+1
	}
	if p.events>>p.shift == len(p.points) {
		p.points = append(p.points, point{})
	}
	p.events++
	last := &p.points[len(p.points)-1]
	if p.live <= last.live && last.reserved > 0 {
		return nil
	}
	asked := time.Now()
	stats, err := dev.Stats(context.Background())
	*last, *start = point{p.live, max(last.reserved, stats.Reserved)}, start.Add(time.Since(asked))
	return err
}

func (p *plot) svg(title string) []byte {
	const left, top, width, height, ticks = 80, 40, 800, 320, 4
	var highest int64 = 1
	for _, pt := range p.points {
		highest = max(highest, pt.reserved, pt.live)
	}
	var out bytes.Buffer
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 410" font-family="sans-serif" font-size="13">
<rect width="920" height="410" fill="white"/><text x="%d" y="24" font-weight="bold">%s</text>
<text x="760" y="24" fill="#2563a8">■ live</text><text x="810" y="24" fill="#c98a1b">■ reserved</text>
<text x="480" y="400" text-anchor="middle">time, in events</text>
`, left, html.EscapeString(strings.ToValidUTF8(title, "?")))
	area := func(colour string, of func(point) int64) {
		fmt.Fprintf(&out, `<path fill="%s" d="M%d %d`, colour, left, top+height)
		for i, pt := range p.points {
			fmt.Fprintf(&out, " V%.1f H%.1f", top+height*(1-float64(of(pt))/float64(highest)),
				left+width*float64(min((i+1)<<p.shift, p.events))/float64(p.events))
		}
		fmt.Fprintf(&out, " V%d Z\"/>\n", top+height)
	}
	area("#f0c674", func(pt point) int64 { return pt.reserved })
	area("#2563a8", func(pt point) int64 { return pt.live })
	for i := range ticks + 1 {
		y := top + height - height*i/ticks
		fmt.Fprintf(&out, `<path stroke="#0003" d="M%d %d h%d"/><text x="%d" y="%d" text-anchor="end">%s</text><text x="%d" y="380" text-anchor="middle">%d</text>`+"\n",
			left, y, width, left-8, y+4, humanize.IBytes(uint64(highest*int64(i)/ticks)), left+width*i/ticks, p.events*i/ticks)
	}
	out.WriteString("</svg>\n")
	return out.Bytes()
}
