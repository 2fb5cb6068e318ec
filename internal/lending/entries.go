package lending

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// This file is the books of blocks that are the entries of caches. A cache is a share. Its entry counts there while anybody holds it, by a
// handle or a pin. Otherwise it is idle, and counts nowhere.

// Entries is whoever keeps the caches.
type Entries interface {
	// Released is told of an entry's block of which a hold has ended.
	Released(ledger.BlockID)
	// Spoiled is told of an entry's block that failed stream work was to write, and still pins.
	Spoiled(ledger.BlockID)
	// Judging comes before a request is judged by what the budgets hold.
	Judging(admission.Request)
}

// CheckEntry refuses a live handle's block that cannot become an entry.
func (b *Books) CheckEntry(key ledger.Key, size int) error {
	id := b.Ledger.Find(key)
	var cause string
	switch block := b.Ledger.Block(id); {
	case id == 0:
		return b.Stale()
	case block.Entry != 0:
		cause = "is an entry already"
	case size != block.Size:
		cause = "is only a part of its block"
	case block.Handles() > 1:
		cause = "has a second handle"
	case block.Adopted || !block.Memory.HasBytes():
		cause = "is adopted memory, or only a count"
	case block.Lazy || block.Dirty:
		cause = "was never written"
	case block.Watched || block.Leaving || block.Arriving:
		cause = "is being resized"
	default:
		return nil
	}
	return fmt.Errorf("%w: %v: the buffer %s, so a cache cannot take it over", core.ErrInvalid, b.Place, cause)
}

// Shelve ends a handle that has passed CheckEntry, and makes its block an idle entry of a cache. If it is pinned, Hold must follow.
func (b *Books) Shelve(key ledger.Key, cache *admission.Budget, entry uint32) ledger.BlockID {
	id := b.Ledger.Find(key)
	block := b.Ledger.Block(id)
	b.Ledger.Pin(id)
	if owner, _ := b.retire(key); owner != 0 {
		b.Owners.Release(owner)
	}
	b.Ledger.Unlist(id)
	from := b.Budgets.Of(block)
	b.discharge(block)
	block.Foreign = block.Foreign || from != cache && from != cache.Parent()
	block.Budget, block.Entry, block.Idle, block.Spare = cache.Slot, entry, true, false
	b.returned++
	return id
}

// Hold counts an idle entry. e is the request that waited for it, or nil.
func (b *Books) Hold(block *ledger.Block, e *admission.Entry) {
	in := b.Budgets.Of(block)
	in.Own++
	block.Idle, block.Mark = false, b.Queue.Charge(in, b.lent(block, block.Size), e)
}

// Rest undoes Hold.
func (b *Books) Rest(id ledger.BlockID) {
	b.Ledger.Unlist(id)
	b.discharge(b.Ledger.Block(id))
	b.Ledger.Block(id).Idle = true
	b.returned++
}

// Renew counts a held entry as if it had just been lent.
func (b *Books) Renew(block *ledger.Block) {
	lent := b.lent(block, block.Size)
	block.Mark = b.Queue.Replace(b.Budgets.Of(block), lent, block.Mark, lent, nil)
}

// IssueEntry makes a handle of an entry that is held.
func (b *Books) IssueEntry(id ledger.BlockID, stack callstack.Stack, owner request.Owner) ledger.Key {
	b.Ledger.Unlist(id)
	return b.issue(id, ledger.Note{Stack: stack}, b.useOwner(owner), 0)
}

// InstallEntry is IssueEntry for a handle that was made without a turn.
func (b *Books) InstallEntry(key ledger.Key, id ledger.BlockID) {
	b.Ledger.Unlist(id)
	b.Ledger.TakeSlotBack(key, id)
	b.record(key, b.Budgets.Of(b.Ledger.Block(id)), 0)
}

// Unshelve ends an idle entry, and leaves its block to PutSpent.
func (b *Books) Unshelve(id ledger.BlockID) {
	block := b.Ledger.Block(id)
	// What its cache's budget wrote, it may see again.
	if parent := b.Budgets.Of(block).Parent(); parent.Slot != 0 && !block.Foreign && !block.Dirty && !block.Clearing {
		b.Tenants.Vacate(core.Block{Addr: block.Addr(), Size: block.Size}, parent.Serial)
	}
	if b.Checks != nil {
		b.Checks.Return(block.Addr())
	}
	block.Entry = 0
	b.Ledger.Unpin(id)
	block.Budget = block.Memory.Item // for whom it was placed
	b.spent = append(b.spent, spentBlock{*block, true})
	b.changes++
}

// Special is a request that is not simply for new memory.
type Special interface {
	// Admitted says what it asks for now. After a change in that, call Reconsider.
	Admitted() admission.Request
	// Grant follows its admission. e is its place in the queue, or nil.
	Grant(admitted admission.Request, e *admission.Entry) (ledger.Key, admission.Obstacle, error)
}

// RequestSpecial is Request for a waiter that has its Budget, Request and Special. If it must wait, Park follows.
func (ws *Waiters) RequestSpecial(w *Waiter) (key ledger.Key, mustPark bool, err error) {
	admitted := w.Special.Admitted()
	if !ws.queue.CouldServe(admitted) {
		return 0, false, ws.tooLarge(admitted)
	}
	obstacle, err := ws.admit(admitted, &w.Request, nil)
	if err == nil {
		key, obstacle, err = w.Special.Grant(admitted, nil)
	}
	if err != nil {
		mustPark, err = ws.parkOrRefuse(w.Budget, &w.Request, obstacle, err)
	}
	return key, mustPark, err
}

// MayHold reports whether a request for an entry could be granted at once.
func (ws *Waiters) MayHold(admitted admission.Request) bool {
	_, err := ws.admit(admitted, &request.Request{Wait: true}, nil)
	return err == nil
}

// Reconsider follows a change in what a Special that waits asks for.
func (ws *Waiters) Reconsider(w *Waiter) {
	if w.entry.Waiting() && w != ws.attempting {
		ws.queue.Change(&w.entry, w.Special.Admitted())
	}
}

// GrantNew gets the new buffers of a Special, under the terms on which the Special was admitted. later is the part of the admitted
// Extent that the Special has yet to take otherwise.
func (b *Books) GrantNew(admitted admission.Request, later int64, r *request.Request, e *admission.Entry) (admission.Obstacle, error) {
	if err := b.Source.Admit(r); err != nil {
		return admission.None, err
	}
	want := b.want(admitted.Budget, r, nil)
	want.Allowance = b.Queue.Allowance(admitted, e)
	// A chunk that is larger than it need be must not take the room of that later part, or of the claim that begins.
	want.MostCost = min(want.MostCost, max(want.MostCost-admitted.Beside, admitted.Extent)-later)
	defer b.NoteFootprint(admitted.Budget)
	return b.grantAll(admitted.Budget, r, *want, nil, e)
}
