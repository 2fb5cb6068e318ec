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

// Every pickle of protocol 2 or later begins so. The decoder builds plain values, and runs nothing.
const pickleMagic = 0x80

// Cards is those of a snapshot.
type Cards struct {
	Chosen int   // -1 asks for the one with the most events
	InUse  []int // those that have an event or a live block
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

// A card has its changes in order, and the blocks that are live at the end.
type card struct{ changes, live []change }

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
	for _, c := range append(chosen.liveBefore(), chosen.changes...) {
		_, isLive := p.live[c.addr]
		switch {
		case p.stopped:
			return nil
		case c.size < 0:
			return fmt.Errorf("event %d: the size is negative: %d", c.number, c.size)
		case c.isFree:
			p.free(c.addr, c.number)
		case isLive:
			return fmt.Errorf("event %d: %#x is allocated again, and was not freed", c.number, c.addr)
		case c.size == 0:
			p.emit(Event{Action: Skip, Line: c.number})
		default:
			p.allocate(c.addr, c.size, 0, c.number)
		}
	}
	return nil
}

func cardsOf(top record) map[int]card {
	all := map[int]card{}
	traces, _ := top["device_traces"].([]any)
	for index, events := range traces {
		for i, e := range recordsOf(events) {
			// Between free_requested and free_completed another stream still uses the block, which allot would keep too.
			if action, c := e.text("action"), all[index]; action == "alloc" || action == "free_completed" || action == "free" {
				c.changes = append(c.changes, change{action != "alloc", uint64(e.number("addr")), int(e.number("size")), i + 1})
				all[index] = c
			}
		}
	}
	for _, segment := range recordsOf(top["segments"]) {
		index, addr := int(segment.number("device")), segment.number("address")
		for _, block := range recordsOf(segment["blocks"]) { // they lie end to end
			if c := all[index]; strings.HasPrefix(block.text("state"), "active") {
				size := cmp.Or(block.number("requested_size"), block.number("size"))
				c.live = append(c.live, change{addr: uint64(cmp.Or(block.number("address"), addr)), size: int(size)})
				all[index] = c
			}
			addr += block.number("size")
		}
	}
	return all
}

func (cards *Cards) choose(all map[int]card) (card, error) {
	cards.InUse = slices.Sorted(maps.Keys(all))
	if len(all) == 0 {
		return card{}, errors.New("the pickle has no allocations; call torch.cuda.memory._record_memory_history before the work, and _dump_snapshot after it")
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
func (c card) liveBefore() (before []change) {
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
