package wire

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/report"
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
	fault.Go(s.state.Books.Place, fill, func(err error) {
		s.actor.Post(func() {
			if err != nil {
				s.Conclude(from, err)
			} else {
				s.Reply(from, answer)
			}
		})
	})
}

// pageOf converts a list from start on, until the page is full.
func pageOf[T any, E proto.Message](list []T, start int64, convert func(T) E) (page []E, more bool) {
	bytes := 0
	for _, item := range list[min(max(start, 0), int64(len(list))):] {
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
		out, err := from.Scope.Live(context.Background())
		var texts callstack.Texts
		page.Entries, page.More = pageOf(out, start, func(h report.Holding) *messages.Live_Entry {
			return &messages.Live_Entry{Size: int64(h.Size), Tag: tagText(h.Tag), Stack: texts.Of(h.Stack), Key: uint64(h.Key), Budget: tagText(h.Budget)}
		})
		return err
	})
}

func (s *Server) getWaiting(from Asker, start int64) {
	page := &messages.Waiting{Id: from.ID}
	s.replyLater(from, page, func() error {
		waiters, err := from.Scope.Waiting(context.Background())
		var texts callstack.Texts
		page.Entries, page.More = pageOf(waiters, start, func(w report.Waiter) *messages.Waiting_Entry {
			return &messages.Waiting_Entry{
				Size: w.Size, Tag: tagText(w.Tag), Stack: texts.Of(w.Stack), Budget: tagText(w.Budget),
				Priority: int64(w.Priority), Since: timestamppb.New(w.Since),
			}
		})
		return err
	})
}
