// Package entries has the entries of one cache: their keys, the index that finds them, and the order in which they go. It is a plain
// state machine, for one writer. Any goroutine may look a key up meanwhile; see Table.Guess.
//
// Its tables hold no pointers but to their chunks, so a million entries cost the collector next to nothing. They grow by a chunk at a
// time, so no call takes longer as they do.
package entries

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/ledger"
)

// ID names an entry while it is in its table. 0 names none.
type ID uint32

// Overhead is about what an entry takes of the Go heap beside its key: here, in the ledger and in the allocator.
const Overhead = 320

// MostKey is the length of the longest key.
const MostKey = 1 << 16

// Entry is one key, and where its value is.
type Entry struct {
	// Ready is set while it may be taken without a turn. Addr, Size, Expires and the key do not change meanwhile.
	Ready   atomic.Bool
	uses    atomic.Uint32
	Addr    uintptr
	Size    int
	Expires time.Duration // on its cache's clock; 0 for never
	hash    uint64
	key     keyRef
	Block   ledger.BlockID // 0 if it is empty, or only in a lower tier
	// Ends counts the holds that have ended since its block was last counted as new.
	Ends     uint32
	State    State
	queue    queue
	isLinked bool
}

// State is a set of facts about an entry, for its cache's use.
type State uint8

// Cost is what the entry counts as.
func (e *Entry) Cost() int64 { return int64(e.Size) + int64(e.key.size) + Overhead }

// Use notes a hit. It is for any goroutine, and writes only until the count is full, so that hits on one key share no cache line.
func (e *Entry) Use() {
	if uses := e.uses.Load(); uses < mostUses {
		e.uses.Store(uses + 1)
	}
}

const entriesInAChunk = 256

// Table has the entries.
type Table struct {
	seed    maphash.Seed
	entries chunks[[entriesInAChunk]Entry]
	last    ID
	unused  []ID
	keys    keys
	index   index
}

// NewTable makes an empty one.
func NewTable() *Table {
	t := &Table{seed: maphash.MakeSeed()}
	t.index.init()
	return t
}

// At gives an entry. It is for any goroutine.
func (t *Table) At(id ID) *Entry {
	return &t.entries.at(uint32(id / entriesInAChunk))[id%entriesInAChunk]
}

// Key gives an entry's key, until its Remove.
func (t *Table) Key(id ID) []byte { return t.keys.at(t.At(id).key) }

// Bound is more than any ID.
func (t *Table) Bound() ID { return t.last + 1 }

// Len counts the entries, linked or not.
func (t *Table) Len() int { return int(t.last) - len(t.unused) }

// Hash tells keys apart.
func (t *Table) Hash(key string) uint64 { return maphash.String(t.seed, key) }

// Find gives the entry of a key, or 0.
func (t *Table) Find(key string) ID {
	return t.index.find(t.Hash(key), func(id ID) bool { return string(t.Key(id)) == key })
}

// Guess is Find for any goroutine. It may miss, and may give another key's entry, or one that has gone. The caller must keep the entry
// from going, and only then compare its Key.
func (t *Table) Guess(key string) ID {
	return t.index.find(t.Hash(key), func(ID) bool { return true })
}

// Add makes an entry for a key that Find does not know.
func (t *Table) Add(key string) (ID, *Entry) {
	id := t.last + 1
	if n := len(t.unused); n > 0 {
		id, t.unused = t.unused[n-1], t.unused[:n-1]
	} else if t.last = id; int(id/entriesInAChunk) == t.entries.count {
		t.entries.add(new([entriesInAChunk]Entry))
	}
	e := t.At(id)
	e.uses.Store(0)
	e.isLinked = true
	e.hash, e.key, e.queue = t.Hash(key), t.keys.add(key), inNoQueue
	t.index.add(e.hash, id)
	return id, e
}

// Unlink has Find no longer know an entry.
func (t *Table) Unlink(id ID) {
	t.At(id).isLinked = false
	t.index.remove(t.At(id).hash, id)
}

// IsLinked reports whether Find knows an entry.
func (t *Table) IsLinked(id ID) bool { return t.At(id).isLinked }

// Remove forgets an entry that was unlinked.
func (t *Table) Remove(id ID) {
	e := t.At(id)
	t.keys.remove(e.key)
	e.Block, e.State, e.Ends = 0, 0, 0
	t.unused = append(t.unused, id)
}

// chunks is a list that one writer lengthens while others read it.
type chunks[T any] struct {
	all   atomic.Pointer[[]atomic.Pointer[T]]
	count int
}

func (c *chunks[T]) at(i uint32) *T { return (*c.all.Load())[i].Load() }

func (c *chunks[T]) add(chunk *T) uint32 {
	if c.count == 0 || c.count == len(*c.all.Load()) {
		grown := make([]atomic.Pointer[T], 2*c.count+1)
		for i := range c.count {
			grown[i].Store(c.at(uint32(i)))
		}
		c.all.Store(&grown)
	}
	(*c.all.Load())[c.count].Store(chunk)
	c.count++
	return uint32(c.count - 1)
}
