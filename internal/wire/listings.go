package wire

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// This file answers GetLive and GetWaiting, whose listings may be too long for one message.
//
// The problem: to list everything again for each page takes quadratic time, and skips entries when earlier ones have gone.
//
// The rule: the first page makes the whole listing, and the rest is kept as a snapshot for the next page. For example, if
// 30,000 of 50,000 entries fit in the first page, the other 20,000 wait for a message with Start 30,000. If that snapshot
// has been dropped, the listing is made again.

// Bounds on one page of a listing.
const pageBytes, entryBytes = 1 << 20, 32

// replyLater fills in an answer outside the turn, because a listing asks the pools too, and a turn may not wait for them.
func (s *Server) replyLater(from Asker, answer proto.Message, fill func() error) {
	if from.PID != nil {
		s.state.Blocks.Outside(from.party(), fill, func(err error) { s.replyOrFail(from, answer, err) })
	}
}

// pageOf gives the page of a listing that begins at start, and keeps the rest of the listing for the next page.
func pageOf[T any, E proto.Message](kept *snapshots[T], asker Asker, start int64, list func(context.Context) ([]T, error), convert func(T) E) (page []E, more bool, _ error) {
	rest, err := kept.from(asker, start, list)
	for bytes := 0; len(page) < len(rest) && bytes <= pageBytes; {
		entry := convert(rest[len(page)])
		page = append(page, entry)
		bytes += entryBytes + proto.Size(entry)
	}
	more = len(page) < len(rest)
	if more {
		kept.keep(&snapshot[T]{asker, max(start, 0) + int64(len(page)), rest[len(page):]})
	}
	return page, more, err
}

func (s *Server) getLive(from Asker, m *messages.GetLive) {
	kept := &s.lives
	if m.GetWithFreed() {
		kept = &s.helds
	}
	list := func(ctx context.Context) ([]backend.Holding, error) {
		held, err := from.Budget.Scope().Held(ctx, backend.All)
		if !m.GetWithFreed() {
			held = backend.OnlyLive(held)
		}
		return held, err
	}
	page := &messages.Live{Id: from.ID}
	s.replyLater(from, page, func() (err error) {
		var texts callstack.Texts
		page.Entries, page.More, err = pageOf(kept, from, m.GetStart(), list, func(h backend.Holding) *messages.Live_Entry {
			entry := &messages.Live_Entry{
				Size: int64(h.Size), Tag: fitText(h.Tag), Stack: texts.Of(h.Stack), Key: uint64(h.Key), Budget: fitText(h.Budget),
				Owner: fitText(h.Owner), PinnedBy: fitText(h.PinnedBy), Freed: h.Freed,
				CountOnly: h.Count == ledger.HeapCount, CountNative: h.Count == ledger.NativeCount,
			}
			if !h.Since.IsZero() {
				entry.Since = timestamppb.New(h.Since)
			}
			return entry
		})
		return err
	})
}

func (s *Server) getWaiting(from Asker, start int64) {
	page := &messages.Waiting{Id: from.ID}
	s.replyLater(from, page, func() (err error) {
		var texts callstack.Texts
		page.Entries, page.More, err = pageOf(&s.waitings, from, start, from.Budget.Scope().Waiting, func(w backend.Waiter) *messages.Waiting_Entry {
			return &messages.Waiting_Entry{
				Size: w.Size, Tag: fitText(w.Tag), Stack: texts.Of(w.Stack), Budget: fitText(w.Budget),
				Priority: int64(w.Priority), Since: timestamppb.New(w.Since), Reason: fitText(w.Reason),
			}
		})
		return err
	})
}

// These bound how many snapshots are kept, and for how long.
const mostSnapshots, snapshotTime = 8, 30 * time.Second

// snapshots has the unsent rests of listings. Workers use it outside the turns, hence the lock.
type snapshots[T any] struct {
	mu   sync.Mutex
	kept []*snapshot[T]
}

type snapshot[T any] struct {
	asker Asker
	start int64
	rest  []T
}

// from gives a listing from start on: a snapshot if there is one, and otherwise a new list. It prefers the asker's own
// snapshot, but takes another sender's, because a caller that uses futures has a new PID for each page.
func (s *snapshots[T]) from(asker Asker, start int64, list func(context.Context) ([]T, error)) ([]T, error) {
	s.mu.Lock()
	var found *snapshot[T]
	for _, kept := range s.kept {
		if kept.start == start && kept.asker.Budget == asker.Budget && (found == nil || kept.asker.party() == asker.party()) {
			found = kept
		}
	}
	s.mu.Unlock()
	if rest := s.drop(found); rest != nil {
		return rest, nil
	}
	all, err := list(context.Background())
	return all[min(max(start, 0), int64(len(all))):], err
}

// keep remembers what a page has left of a listing.
func (s *snapshots[T]) keep(next *snapshot[T]) {
	s.mu.Lock()
	if len(s.kept) == mostSnapshots {
		s.kept[0].rest = nil
		s.kept = slices.Delete(s.kept, 0, 1)
	}
	s.kept = append(s.kept, next)
	s.mu.Unlock()
	next.asker.Budget.Scope().Post(func(b *shell.Budget) { b.State.Timers.After(snapshotTime, func() { s.drop(next) }) })
}

func (s *snapshots[T]) drop(gone *snapshot[T]) (rest []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.Index(s.kept, gone); at >= 0 {
		rest, gone.rest, s.kept = gone.rest, nil, slices.Delete(s.kept, at, at+1)
	}
	return rest
}
