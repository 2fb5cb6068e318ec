package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	pickle "github.com/kisielk/og-rek"
)

// This file reads PyTorch's memory snapshots. For each card, a snapshot has a trace of events, and the segments that were reserved
// when it was taken, with their blocks.
//
// The problem: the trace may be only a part of the run, and does not say so. Recording can begin late, max_entries drops the
// oldest events, and skip_actions drops all events of a kind.
//
// The rule: the segments are the truth about the end, so the trace is checked against them. What the trace lacks is worked out
// where that can be done. A trace that would give a wrong peak is an error. One that is right for the events it has, but may
// lack a higher peak, gets a warning and no error, because a trace that was cut looks just like one that began late.
//
// For example, a trace has alloc A, free_requested A, alloc B, and its segment holds only B. No free_completed was recorded, so
// A ends at its free_requested. Without that event too, nothing says whether A and B were live together, which is an error.

// Every pickle of protocol 2 or later begins with this byte. The decoder builds plain values, and runs no code from the file.
const pickleMagic = 0x80

// Cards chooses one card of a snapshot, and is told what the snapshot has.
type Cards struct {
	Chosen int   // -1 asks for the one with the most events
	InUse  []int // those that have an event or a live block
	// Warning says why the chosen card's trace may not show the peak of the whole run. It is empty if the trace is whole.
	Warning string
}

// A record is a dict of a snapshot. Its methods give zero values for what is missing, or of another type.
type record map[any]any

func recordsOf(list any) (records []record) {
	items, _ := list.([]any)
	for _, item := range items {
		dict, _ := item.(map[any]any)
		records = append(records, dict)
	}
	return records
}

func (r record) number(key string) int64 {
	n, _ := pickle.AsInt64(r[key])
	return n
}

func (r record) text(key string) string {
	text, _ := pickle.AsString(r[key])
	return text
}

// A change is an allocation or a free, with the number of its event.
type change struct {
	isFree       bool
	addr         uint64
	size, number int
}

// A card is the part of a snapshot that is about one GPU.
type card struct {
	events, segments []record
	actions          map[string]int // how many events have each action
	changes          []change       // in order
	live             []change       // the blocks that the segments hold at the end
	isLive           map[uint64]bool
}

func (p *player) snapshot(r io.Reader, cards *Cards) error {
	decoded, cause := pickle.NewDecoder(r).Decode()
	if cause != nil {
		return fmt.Errorf("the file begins as a pickle, but is cut short, or has more than dicts, lists, numbers and text: %v", cause) //nolint:errorlint // io.EOF would pass for the end
	}
	top, _ := decoded.(map[any]any)
	all := cardsOf(top)
	chosen, err := cards.choose(all)
	if err != nil {
		return err
	}
	before := chosen.liveBefore()
	cards.Warning, err = chosen.check(len(before) > 0)
	if err != nil {
		return err
	}
	for _, c := range append(before, chosen.changes...) {
		_, isLive := p.live[c.addr]
		switch {
		case p.stopped:
			return nil
		case c.size < 0:
			return fmt.Errorf("event %d: the size is negative: %d", c.number, c.size)
		case c.isFree:
			p.free(c.addr, c.number)
		case isLive:
			return fmt.Errorf("event %d: %#x is allocated again, and was not freed; skip_actions must keep free_requested or free_completed", c.number, c.addr)
		case c.size == 0:
			p.emit(Event{Action: Skip, Line: c.number})
		default:
			p.allocate(c.addr, c.size, 0, c.number)
		}
	}
	return nil
}

// cardsOf gives the cards that have a change or a live block, by index.
func cardsOf(top record) map[int]card {
	all := map[int]card{}
	traces, _ := top["device_traces"].([]any)
	for index, events := range traces {
		all[index] = card{events: recordsOf(events)}
	}
	for _, segment := range recordsOf(top["segments"]) {
		index := int(segment.number("device"))
		all[index] = card{events: all[index].events, segments: append(all[index].segments, segment)}
	}
	for index, c := range all {
		c.readBlocks()
		c.readEvents()
		all[index] = c
	}
	maps.DeleteFunc(all, func(_ int, c card) bool { return len(c.changes)+len(c.live) == 0 })
	return all
}

func (c *card) readBlocks() {
	c.isLive = map[uint64]bool{}
	for _, segment := range c.segments {
		next := segment.number("address") // older blocks have no address, but lie end to end
		for _, block := range recordsOf(segment["blocks"]) {
			if strings.HasPrefix(block.text("state"), "active") {
				addr := uint64(cmp.Or(block.number("address"), next))
				size := cmp.Or(block.number("requested_size"), block.number("size"))
				c.live = append(c.live, change{addr: addr, size: int(size)})
				c.isLive[addr] = true
			}
			next += block.number("size")
		}
	}
}

// readEvents comes after readBlocks. A block ends at free_completed: until then another stream uses it, and allot would keep it
// too. In a trace with no such event, a block ends at free_requested, unless the segments show that it is still waiting.
func (c *card) readEvents() {
	c.actions = map[string]int{}
	lastAlloc := map[uint64]int{}
	for i, e := range c.events {
		c.actions[e.text("action")]++
		if e.text("action") == "alloc" {
			lastAlloc[uint64(e.number("addr"))] = i
		}
	}
	for i, e := range c.events {
		action, addr := e.text("action"), uint64(e.number("addr"))
		isFree := action == "free_completed" || action == "free"
		if action == "free_requested" && !c.hasCompletions() {
			isFree = !c.isLive[addr] || i < lastAlloc[addr]
		}
		if isFree || action == "alloc" {
			c.changes = append(c.changes, change{isFree, addr, int(e.number("size")), i + 1})
		}
	}
}

func (c *card) hasCompletions() bool { return c.actions["free_completed"]+c.actions["free"] > 0 }

// check compares the trace with the segments. beganLive says that some blocks are older than the trace.
func (c *card) check(beganLive bool) (warning string, _ error) {
	endsLive, hasFrees := map[uint64]bool{}, false
	for _, change := range c.changes {
		endsLive[change.addr] = !change.isFree
		hasFrees = hasFrees || change.isFree
	}
	lostFrees, lostAllocs := 0, 0
	for addr, isLive := range endsLive {
		if isLive && !c.isLive[addr] {
			lostFrees++
		} else if !isLive && c.isLive[addr] {
			lostAllocs++
		}
	}
	hasGrown := c.actions["segment_alloc"]+c.actions["segment_map"] > 0 // only an allocation makes the segments grow
	isFreedTwice := len(c.changes) > len(endsLive)                      // used only when all the changes are frees
	knowsSegments := len(c.segments)+c.actions["segment_free"]+c.actions["segment_unmap"] > 0
	switch {
	case c.actions["alloc"] == 0 && (hasGrown || isFreedTwice):
		return "", errors.New("blocks were allocated during the trace, and it has no alloc event; record without alloc in skip_actions")
	case lostFrees > 0 && !hasFrees && knowsSegments:
		return "", fmt.Errorf("the trace has no frees, and leaves %d blocks live that the segments do not have; "+
			"skip_actions must keep free_requested or free_completed", lostFrees)
	case beganLive || lostFrees+lostAllocs > 0 || c.untracedBytes() != 0:
		return "the trace does not account for all of the card's memory, so the run's peak may be higher: " +
			"max_entries dropped the oldest events, skip_actions dropped some kinds, or the recording covers a part of the run", nil
	case hasFrees && !c.hasCompletions() && c.hasSeveralStreams():
		return "skip_actions dropped free_completed, so the peak leaves out freed blocks that another stream still used", nil
	}
	return "", nil
}

// untracedBytes gives the bytes of the segments, less those that the trace reserves and keeps. It is 0 for a whole trace.
func (c *card) untracedBytes() (bytes int64) {
	for _, segment := range c.segments {
		bytes += segment.number("total_size")
	}
	for _, e := range c.events {
		switch e.text("action") {
		case "segment_alloc", "segment_map": // expandable segments are mapped and unmapped piece by piece
			bytes -= e.number("size")
		case "segment_free", "segment_unmap":
			bytes += e.number("size")
		}
	}
	return bytes
}

func (c *card) hasSeveralStreams() bool {
	return slices.ContainsFunc(c.events, func(e record) bool {
		return e.text("action") == "alloc" && e.number("stream") != c.events[0].number("stream")
	})
}

func (cards *Cards) choose(all map[int]card) (card, error) {
	cards.InUse = slices.Sorted(maps.Keys(all))
	if len(all) == 0 {
		return card{}, errors.New("the pickle has no allocations; call torch.cuda.memory._record_memory_history before the work, " +
			"with enough max_entries and without alloc in skip_actions, and _dump_snapshot after it")
	}
	if cards.Chosen < 0 {
		cards.Chosen = slices.MaxFunc(cards.InUse, func(a, b int) int { return cmp.Compare(len(all[a].changes), len(all[b].changes)) })
	}
	chosen, found := all[cards.Chosen]
	if !found {
		return card{}, fmt.Errorf("card %d has no allocations; the snapshot has them for %v", cards.Chosen, cards.InUse)
	}
	return chosen, nil
}

// liveBefore gives the blocks that were allocated before the recording: those first seen in a free, and the live ones never seen.
func (c *card) liveBefore() (before []change) {
	seen := map[uint64]bool{}
	for _, change := range c.changes {
		if change.isFree && !seen[change.addr] {
			change.isFree, change.number = false, 0
			before = append(before, change)
		}
		seen[change.addr] = true
	}
	for _, block := range c.live {
		if !seen[block.addr] {
			before = append(before, block)
		}
	}
	return before
}
