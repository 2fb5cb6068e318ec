package lending

import (
	"fmt"

	"github.com/allot/allot/internal/admission"
)

// Reason is why a request waits for memory.
type Reason struct {
	Sentence string // which limit or rule is in the way, and how much is missing
	In       string // the name of the budget or pool that has that limit or rule
	Growing  uint64 // the number of the pool, if the request waits for that to grow; or 0
}

// Reason tells somebody in the budget reader why a request waits for memory.
func (ws *Waiters) Reason(w *Waiter, reader *admission.Budget) Reason {
	if pool := ws.books.Pool; pool != nil {
		if lack := pool.Lack(w.Request.Size); lack.Sentence != "" {
			return lack
		}
	}
	ws.books.Observe()
	why := ws.queue.Explain(&w.entry)
	reason := Reason{Sentence: ws.sentence(why, w, reader), In: why.In.Keeper.Name()}
	if room := ws.books.describeRoom(); room != "" && why.In == ws.books.Root {
		reason.Sentence += "; " + room
	}
	return reason
}

// Reasons is Reason for many waiters. Equal requests share one, since each may take a search.
func (ws *Waiters) Reasons(waiters []*Waiter, reader *admission.Budget) []Reason {
	reasons := make([]Reason, len(waiters))
	known := map[admission.Request]Reason{}
	for i, w := range waiters {
		if _, found := known[w.entry.Request]; !found {
			known[w.entry.Request] = ws.Reason(w, reader)
		}
		reasons[i] = known[w.entry.Request]
	}
	return reasons
}

func (ws *Waiters) sentence(why admission.Reason, w *Waiter, reader *admission.Budget) string {
	name, f := why.In.Keeper.Name(), why.In.Figures()
	if why.In == ws.books.Root && ws.books.isShortOfRoom() && why.IsOfRoom() {
		return fmt.Sprintf("%s lacks %d bytes: %d are lent%s, and its claims need %d to stay free", name, why.Missing, f.Used, asides(f), ws.queue.Required(why.In))
	}
	switch why.Hindrance {
	case admission.ByLimit:
		return fmt.Sprintf("%s lacks %d bytes: of its limit of %d, %d are lent%s", name, why.Missing, f.Limit, f.Used, asides(f))
	case admission.ByFootprint:
		return fmt.Sprintf("%s lacks %d bytes of whole pages or chunks: the %d bytes that are lent there keep %d%s", name, why.Missing, f.Used, f.Footprint, asides(f))
	case admission.ByClaims:
		return fmt.Sprintf("%s lacks %d bytes for every claim in it to be sure to finish: they need %d to stay free, and of its limit of %d, %d are lent%s",
			name, why.Missing, ws.queue.Required(why.In), f.Limit, f.Used, asides(f))
	case admission.BySource:
		return fmt.Sprintf("%s lacks up to %d bytes: %s", name, max(why.Missing, w.entry.Size), obstacles[why.Obstacle])
	case admission.ByLowering:
		return fmt.Sprintf("the limit of %s is being lowered, for which %d bytes must come back", name, why.Missing)
	case admission.ByDrain:
		gathers := fmt.Sprintf("%s gathers room for an earlier request of %d bytes in %s", name, why.Ahead.Size, nameFor(reader, why.Ahead.Budget))
		if why.Missing == 0 {
			return gathers + ", which has the bytes and waits for a place or for its turn"
		}
		return fmt.Sprintf("%s, which lacks %d", gathers, why.Missing)
	case admission.ByPrecedence:
		return fmt.Sprintf("claims that have begun in %s have had to wait, and go before one that has not", name)
	case admission.ByNeed:
		return fmt.Sprintf("it takes only what nobody needs, and another request needs room in %s", name)
	case admission.ItsTurn:
	}
	return fmt.Sprintf("an earlier request of its size in %s goes first", name)
}

// asides names what else counts against a budget's limit.
func asides(f admission.Figures) (text string) {
	if f.Returning > 0 {
		text += fmt.Sprintf(", %d of them freed but still used by a copy or a stream", f.Returning)
	}
	if f.SetAside > 0 {
		text += fmt.Sprintf(", and %d are set aside for the Min of its shares", f.SetAside)
	}
	return text
}

var obstacles = map[admission.Obstacle]string{
	admission.AwaitsFree:    "a buffer must come back, since what is free lies in partly used pages or chunks, or is yet to be had from the device",
	admission.AwaitsReclaim: "memory is on its way",
	admission.AwaitsTime:    "the driver has refused under the limit, so something else has filled the device",
	admission.AwaitsDriver:  "the driver is getting them",
	admission.AwaitsTiers:   "entries of a cache are being copied to a lower tier",
	admission.AwaitsWork:    "stream work still uses the memory that is free",
}
