package lending

import (
	"fmt"
	"iter"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/slots"
)

// Account is the part of the books that is about one budget: the actor's own, a share or a claim. Its holder owns the memory.
type Account struct {
	admission.Budget
	Keeper Keeper
	// Waited sums the waits that have ended, here and inside, and Refusals counts the answers of core.ErrOutOfMemory.
	Waited   time.Duration
	Refusals int64

	id       uint32 // 0 for the root
	parent   *Account
	inner    line.Line[*Account]
	inParent line.Entry[*Account]
	waiters  line.Line[*Waiter] // its own, tries included
	refusal  error
	blocks   int // its own, lazy ones included; not counted for the root
}

const mostAccounts = 1 << 20

// Keeper is whoever holds an Account.
type Keeper interface {
	Name() string
	// Emptied is called when the last block or waiter of an account may have gone.
	Emptied()
}

// Parent gives the account around this one, or nil for the root.
func (a *Account) Parent() *Account { return a.parent }

// Inner yields the accounts directly inside this one, oldest first. The one just yielded may be dropped.
func (a *Account) Inner() iter.Seq[*Account] { return a.inner.All() }

// Refusal says why nothing more is lent, or is nil.
func (a *Account) Refusal() error { return a.refusal }

// IsEmpty reports whether a share or claim has no block, no waiter, and no account inside.
func (a *Account) IsEmpty() bool { return a.blocks == 0 && a.waiters.Len() == 0 && a.inner.Len() == 0 }

// OldestWait gives the time for which the oldest waiter, here or inside, has waited.
func (a *Account) OldestWait(now time.Time) (longest time.Duration) {
	if a.Figures().Waiters == 0 {
		return 0
	}
	for w := range a.waiters.All() {
		if w.Request.Wait {
			longest = now.Sub(w.entry.Since)
			break
		}
	}
	for inner := range a.Inner() {
		longest = max(longest, inner.OldestWait(now))
	}
	return longest
}

// Accounts opens and closes the shares and claims of one actor.
type Accounts struct {
	books *Books
	byID  slots.Table[*Account]
}

// Of gives the account that a block is in.
func (as *Accounts) Of(block *ledger.Block) *Account {
	if block.Account == 0 {
		return as.books.Root
	}
	return *as.byID.At(block.Account)
}

// CheckNesting refuses a parent in which no share or claim can be opened.
func (as *Accounts) CheckNesting(parent *Account) error {
	b := as.books
	switch {
	case parent.refusal != nil:
		return parent.refusal
	case parent.IsClaim():
		return fmt.Errorf("%w: %v: %s is a claim, and can have no share or claim inside", core.ErrInvalid, b.Place, parent.Keeper.Name())
	case as.byID.Len() == mostAccounts:
		return fmt.Errorf("%w: %v: %d shares and claims are open, the most allowed", core.ErrOutOfMemory, b.Place, mostAccounts)
	case !parent.MayNest():
		return fmt.Errorf("%w: %v: shares and claims nest at most %d deep", core.ErrInvalid, b.Place, admission.MostDepth)
	}
	return nil
}

// CheckMin refuses a Min that cannot be set aside in parent now.
func (as *Accounts) CheckMin(parent *Account, least int64) error {
	b := as.books
	if most := parent.Planned(); least > most {
		return fmt.Errorf("%w: %v: a Min of %d, and the limits and the other shares' Min leave %d in %s",
			core.ErrTooLarge, b.Place, least, most, parent.Keeper.Name())
	}
	if least > 0 && !b.Queue.MayAttempt(admission.Request{Budget: &parent.Budget, Size: least, Try: true}, b.supply()) {
		return fmt.Errorf("%w: %v: a Min of %d is not free%s", core.ErrOutOfMemory, b.Place, least, as.describe(parent))
	}
	return nil
}

// OpenShare makes a a share of parent, after CheckNesting and CheckMin.
func (as *Accounts) OpenShare(a, parent *Account, least, limit int64) {
	as.books.Queue.OpenShare(&a.Budget, &parent.Budget, least, limit)
	as.open(a, parent)
}

// OpenClaim makes a a claim in parent, after CheckNesting.
func (as *Accounts) OpenClaim(a, parent *Account, most int64) error {
	if ceiling := parent.Planned(); most > ceiling {
		return fmt.Errorf("%w: %v: a claim of %d, and the limits and the shares' Min leave %d in %s",
			core.ErrTooLarge, as.books.Place, most, ceiling, parent.Keeper.Name())
	}
	as.books.Queue.OpenClaim(&a.Budget, &parent.Budget, most)
	as.open(a, parent)
	return nil
}

func (as *Accounts) open(a, parent *Account) {
	a.id, a.parent = as.byID.Add(a), parent
	parent.inner.Join(&a.inParent, a)
}

// Close drops what a share or claim has set aside or may yet need, after Refuse.
func (as *Accounts) Close(a *Account) {
	as.books.Queue.Close(&a.Budget)
	as.books.changes++
}

// Forget drops a share or claim that is closed and empty.
func (as *Accounts) Forget(a *Account) {
	as.books.Queue.Drop(&a.Budget)
	as.byID.Remove(a.id)
	a.inParent.Leave()
}

// describe gives the figures of the budgets from a outwards that the source does not know, for the text of a shortage.
func (as *Accounts) describe(a *Account) (text string) {
	for ; a != nil; a = a.parent {
		f := a.Figures()
		if a.parent != nil {
			text += fmt.Sprintf("; %s has %d of at most %d", a.Keeper.Name(), f.Used, f.Limit)
		}
		if f.SetAside > 0 {
			text += fmt.Sprintf("; %s keeps %d for the Min of its shares", a.Keeper.Name(), f.SetAside)
		}
		if required := as.books.Queue.Required(&a.Budget); required > 0 && !a.IsClaim() {
			text += fmt.Sprintf("; %s keeps %d so that its claims can finish", a.Keeper.Name(), required)
		}
	}
	return text
}

func (a *Account) appendInner(budgets []*admission.Budget) []*admission.Budget {
	for inner := range a.Inner() {
		budgets = inner.appendInner(append(budgets, &inner.Budget))
	}
	return budgets
}
