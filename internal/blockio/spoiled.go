package blockio

import (
	"fmt"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
)

// This file keeps a program from taking the output of failed stream work for a result.
//
// The problem: a read that waits for queued work gets that work's error. One that comes a moment later would get the block's old bytes.
//
// The rule: a block that failed work may have written is spoiled, and to read it gives the work's error. That lasts until the stream has
// reported the failure, as through a fence, since the program then knows. A cache's entry has other holders, and so stays spoiled. So does
// a block of abandoned work, which may yet write it.

// spoil follows the failure of a work that may have written a block.
func (ws *Works) spoil(id ledger.BlockID, w *handle.Work) {
	books := ws.blocks.books
	if ws.spoiled == nil {
		ws.spoiled = map[ledger.BlockID]*handle.Work{}
		books.Table.Works.Add(1) // so that Bytes takes a turn
	}
	ws.spoiled[id] = w
	block := books.Ledger.Block(id)
	block.Spoiled = true
	if block.Entry != 0 {
		books.Entries.Spoiled(id)
	}
}

// Freeze follows the last write to the block of a cache's entry. A failure that the writer had been told of by then does not spoil the entry.
func (ws *Works) Freeze(id ledger.BlockID) {
	block := ws.blocks.books.Ledger.Block(id)
	block.Spoiled = ws.isSpoiled(id)
	block.Frozen = true
}

// CheckUnspoiled returns the error of the failed work that keeps a handle's block from being read, or nil.
func (ws *Works) CheckUnspoiled(key ledger.Key) error {
	if ws.spoiled == nil {
		return nil
	}
	ws.forgetUnspoiled()
	id := ws.blocks.books.Ledger.Find(key)
	if !ws.isSpoiled(id) {
		return nil
	}
	w := ws.spoiled[id]
	return fmt.Errorf("%w; the buffer lacks the result of that work on %s", w.Failure, w.Stream.Name())
}

func (ws *Works) isSpoiled(id ledger.BlockID) bool {
	w, block := ws.spoiled[id], ws.blocks.books.Ledger.Block(id)
	if w == nil || !block.Spoiled || block.IsFreed() {
		return false
	}
	return block.Frozen || !w.IsReported.Load() || ws.isAbandoned(w)
}

// forgetUnspoiled looks at a few blocks, and forgets those that were freed or may be read again.
func (ws *Works) forgetUnspoiled() {
	const mostLooks = 16
	looks := 0
	for id := range ws.spoiled {
		if !ws.isSpoiled(id) {
			delete(ws.spoiled, id)
		}
		looks++
		if looks == mostLooks {
			break
		}
	}
	if len(ws.spoiled) == 0 {
		ws.spoiled = nil
		ws.blocks.books.Table.Works.Add(-1)
	}
}
