package lending

import (
	"fmt"
	"slices"

	"github.com/allot/allot/internal/admission"
)

// Circumstances is what a refusal says of the budgets. It has only figures, since most callers never read its text.
type Circumstances struct {
	first  [2]budgetFigures // of the budget that was asked and those around it, as far as they have anything to say
	others []budgetFigures
	count  int
	room   string
	spare  bool
}

type budgetFigures struct {
	keeper                          admission.Keeper
	used, limit, setAside, required int64 // limit is -1 for the root, whose figures the source gives
}

// circumstances is for a request of some size. With 0 it says nothing of what others leave the root.
func (b *Books) circumstances(in *admission.Budget, size int64) (c Circumstances) {
	if size > 0 {
		c.room = b.roomIfShortOf(size)
	}
	for ; in != nil; in = in.Parent() {
		f := in.Figures()
		one := budgetFigures{keeper: in.Keeper, used: f.Used, limit: f.Limit, setAside: f.SetAside}
		if !in.IsClaim() {
			one.required = b.Queue.Required(in)
		}
		if in.Parent() == nil {
			one.limit = -1
		}
		switch {
		case one.limit < 0 && one.setAside+one.required == 0:
		case c.count < len(c.first):
			c.first[c.count] = one
			c.count++
		default:
			c.others = append(c.others, one)
		}
	}
	return c
}

// String gives clauses, each after a semicolon.
func (c *Circumstances) String() (text string) {
	for _, f := range slices.Concat(c.first[:c.count], c.others) {
		if f.limit >= 0 {
			text += fmt.Sprintf("; %s has %d of at most %d", f.keeper.Name(), f.used, f.limit)
		}
		if f.setAside > 0 {
			text += fmt.Sprintf("; %s keeps %d for the Min of its shares", f.keeper.Name(), f.setAside)
		}
		if f.required > 0 {
			text += fmt.Sprintf("; %s keeps %d so that its claims can finish", f.keeper.Name(), f.required)
		}
	}
	if text += c.room; c.spare {
		text += "; it may take only what nobody needs"
	}
	return text
}
