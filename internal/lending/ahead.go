package lending

import (
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// This file is the Books as a lease.Books, and what they publish for checks without a turn.

// LendAhead implements lease.Books.
func (b *Books) LendAhead(size int) (ledger.Key, uintptr) {
	b.Observe() // the footprint has the other leases, which no count of bytes does
	leave, isOpen := b.isOpen(int64(size))
	if !isOpen {
		return 0, 0
	}
	memory, _, err := b.Source.Take(&Want{Size: size, Alignment: 1, Try: true, Allowance: admission.Allowance{Leave: leave}})
	if err != nil {
		return 0, 0
	}
	id, block := b.Ledger.Add()
	block.Memory, block.Size = memory, size
	return b.Ledger.Issue(id, ledger.Note{}, 0), b.Source.Locate(block).Addr
}

// TakeBack implements lease.Books. The source gets an idle block at PutSpent.
func (b *Books) TakeBack(key ledger.Key, size int) {
	id := b.Ledger.SetGeneration(key)
	block := b.Ledger.Block(id)
	if b.Tracker != nil {
		b.Tracker.Recalled(key, size > 0)
	}
	if size == 0 {
		b.Ledger.Retire(key)
		b.spent = append(b.spent, spentBlock{*block, true})
		return
	}
	if size < block.Size {
		_, _ = b.Source.Resize(block, block.Size, Want{Size: size, Alignment: 1}) // at worst the block stays larger
	}
	block.Size, block.Mark = size, b.Queue.ChargeOpen(int64(size))
}

// Publish lets a handle be checked without a turn, if its block is ready for any use. From the first call on, new handles are too:
// a program that looks at none pays nothing.
func (b *Books) Publish(key ledger.Key, block *ledger.Block) {
	if b.Table != nil && b.Checks == nil && b.Tracker == nil && !block.Adopted && block.Memory.HasBytes() {
		b.publishing = true
		b.Table.Publish(key, b.Source.Locate(block).Addr, 0)
	}
}

func (b *Books) retire(key ledger.Key) (owner ledger.Owner, spent bool) {
	if b.publishing || b.Tracker != nil {
		b.Table.Unpublish(key)
	}
	return b.Ledger.Retire(key)
}

// GrantAtOnce serves a request for one buffer if nothing stands in its way. Otherwise it gives 0, and nobody hears of that.
func (ws *Waiters) GrantAtOnce(in *admission.Budget, r *request.Request) ledger.Key {
	b := ws.books
	if r.All != nil || r.Lazy || r.Resizes != 0 || ws.check(in, r) != nil || b.Source.Admit(r) != nil || r.Size == 0 {
		return 0
	}
	admitted := b.toAdmit(in, r)
	if !ws.queue.CouldServe(admitted) {
		return 0
	}
	key, _, _ := ws.grantIfAdmitted(admitted, r, 0, nil)
	return key
}
