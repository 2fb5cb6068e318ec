package wire

import (
	"fmt"
	"strings"

	"github.com/allot/allot/core"
)

// This file bounds the tags, names and other texts that messages carry.

// MostText bounds a tag or name from another node.
const MostText = 64 << 10

// Once the tags of live buffers and parked requests take mostTagBytes in all, a tag from another node may be only shortTag
// long.
const shortTag, mostTagBytes = 256, 32 << 20

// CheckText refuses a tag or name from another node that would take too much of the Go heap.
func (s *Server) CheckText(from Asker, text string) error {
	switch place := s.state.Books.Place; {
	case len(text) <= shortTag || !s.IsRemote(from):
	case len(text) > MostText:
		return fmt.Errorf("%w: %v: a tag or name of %d bytes, and the most from another node is %d", core.ErrInvalid, place, len(text), MostText)
	case s.state.Books.Ledger.TagBytes()+s.parkedTags > mostTagBytes:
		return fmt.Errorf("%w: %v: tags already take %d bytes, so one from another node may have only %d", core.ErrOutOfMemory, place, mostTagBytes, shortTag)
	}
	return nil
}

// fitText fits any text for a message: it cuts a long one, and makes it UTF-8.
func fitText(text string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.*s", MostText, text), "\uFFFD")
}
