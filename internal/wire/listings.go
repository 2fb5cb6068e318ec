package wire

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Bounds on one page of a listing.
const pageBytes, entryBytes, mostTagRunes = 1 << 20, 32, 64 << 10

// tagText fits a tag for a message, whose strings must be UTF-8.
func tagText(tag string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.*s", mostTagRunes, tag), "\uFFFD")
}

// replyLater makes an answer outside the turn. That may ask the pools too, which a turn may not wait for.
func (s *Server) replyLater(from Asker, answer proto.Message, fill func() error) {
	if from.PID == nil {
		return
	}
	s.state.Blocks.Workers.Go(from.party(), s.state.Books.Place, fill, func(err error) {
		s.actor.Post(func() {
			if err != nil {
				s.Conclude(from, err)
			} else {
				s.Reply(from, answer)
			}
		})
	})
}

// pageOf converts a list until the page is full.
func pageOf[T any, E proto.Message](list []T, convert func(T) E) (page []E, more bool) {
	bytes := 0
	for _, item := range list {
		if bytes > pageBytes {
			return page, true
		}
		entry := convert(item)
		page = append(page, entry)
		bytes += entryBytes + proto.Size(entry)
	}
	return page, false
}

func (s *Server) getLive(from Asker, start int64) {
	page := &messages.Live{Id: from.ID}
	s.replyLater(from, page, func() error {
		out, err := s.lives.from(from, start, from.Budget.Scope().Live)
		var texts callstack.Texts
		page.Entries, page.More = pageOf(out, func(h backend.Holding) *messages.Live_Entry {
			return &messages.Live_Entry{Size: int64(h.Size), Tag: tagText(h.Tag), Stack: texts.Of(h.Stack), Key: uint64(h.Key), Budget: tagText(h.Budget)}
		})
		s.lives.keep(from, start, out, len(page.Entries))
		return err
	})
}

func (s *Server) getWaiting(from Asker, start int64) {
	page := &messages.Waiting{Id: from.ID}
	s.replyLater(from, page, func() error {
		waiters, err := s.waitings.from(from, start, from.Budget.Scope().Waiting)
		var texts callstack.Texts
		page.Entries, page.More = pageOf(waiters, func(w backend.Waiter) *messages.Waiting_Entry {
			return &messages.Waiting_Entry{
				Size: w.Size, Tag: tagText(w.Tag), Stack: texts.Of(w.Stack), Budget: tagText(w.Budget),
				Priority: int64(w.Priority), Since: timestamppb.New(w.Since),
			}
		})
		s.waitings.keep(from, start, waiters, len(page.Entries))
		return err
	})
}

// The rest of a listing is kept for its next page, so that paging is linear and skips nothing. One that was dropped is made again.
const mostSnapshots, snapshotTime = 8, 30 * time.Second

// snapshots is used outside the turns.
type snapshots[T any] struct {
	mu   sync.Mutex
	kept []*snapshot[T]
}

type snapshot[T any] struct {
	asker Asker
	start int64
	rest  []T
}

// from gives a listing from start on. A sender may differ from page to page, as a future does.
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
func (s *snapshots[T]) keep(asker Asker, start int64, list []T, used int) {
	if used == len(list) {
		return
	}
	next := &snapshot[T]{asker, max(start, 0) + int64(used), list[used:]}
	s.mu.Lock()
	if len(s.kept) == mostSnapshots {
		s.kept[0].rest = nil
		s.kept = slices.Delete(s.kept, 0, 1)
	}
	s.kept = append(s.kept, next)
	s.mu.Unlock()
	asker.Budget.Scope().Post(func(b *shell.Budget) { b.State.Timers.After(snapshotTime, func() { s.drop(next) }) })
}

func (s *snapshots[T]) drop(gone *snapshot[T]) (rest []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.Index(s.kept, gone); at >= 0 {
		rest, gone.rest, s.kept = gone.rest, nil, slices.Delete(s.kept, at, at+1)
	}
	return rest
}
