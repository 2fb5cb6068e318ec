package wire

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/fault"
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

func (s *Server) getLive(from Asker, start int64) {
	page := &messages.Live{Id: from.ID}
	s.replyLater(from, page, func() error {
		out, err := s.actor.Live(context.Background())
		bytes := 0
		for _, h := range out[min(max(start, 0), int64(len(out))):] {
			if bytes > pageBytes {
				page.More = true
				break
			}
			entry := &messages.Live_Entry{Size: int64(h.Size), Tag: tagText(h.Tag), Stack: h.Stack.String(), Key: uint64(h.Key)}
			page.Entries = append(page.Entries, entry)
			bytes += entryBytes + len(entry.Tag) + len(entry.Stack)
		}
		return err
	})
}
