package link

import (
	"cmp"
	"context"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/sharedfile"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// openMapping has the session reach the device's bytes through its file.
func (s *session) openMapping() error {
	if s.attached.File == "" && s.attached.FileIdentity != "" {
		return fmt.Errorf("%w: cannot map %s/%s: its file was removed, or is out of reach", core.ErrInvalid, s.device.Address, s.device.Id)
	}
	if s.attached.File == "" {
		return fmt.Errorf("%w: only a devices.File can be mapped, and %s/%s is of the kind %q", core.ErrInvalid, s.device.Address, s.device.Id, s.attached.Kind)
	}
	mapping, err := sharedfile.Open(s.attached.File, s.attached.FileIdentity, sharedfile.Mark{Connection: s.attached.Connection})
	if err != nil {
		return fmt.Errorf("%w: cannot map %s/%s: %w", core.ErrInvalid, s.device.Address, s.device.Id, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mapping = mapping
	s.config.Host, s.config.Memory, s.config.File = true, s.mapping, s.mapping
	return nil
}

// A farPin is a pin that the device holds for this client, while the client copies through its mapping.
type farPin struct {
	session *session
	token   uint64
}

func (p farPin) Unpin(ledger.BlockID) { p.session.tell(&messages.Unpin{Pin: p.token}) }

// Cleared is never called, since the device clears a connection's buffers itself.
func (p farPin) Cleared(id ledger.BlockID, _ bool) { p.Unpin(id) }

// closeMapping cuts this process off from the device's file. Until then the device keeps the memory of a connection that has ended.
// So a Close calls this before it detaches, and a lost link as soon as it knows.
func (s *session) closeMapping(why error) error {
	if s.mapping == nil {
		return nil
	}
	return s.mapping.Close(fmt.Errorf("%w; so the handle is stale (%w)", why, core.ErrFreed))
}

func (s *session) openMapped(ctx context.Context, ref handle.Ref, access handle.Access) (pin handle.Pin, _ error) {
	question := &messages.Locate{Id: s.newID(), Handle: ref.Handle(), ForWriting: access != handle.ToRead, Pin: access.Pins(), Connection: s.attached.Connection}
	located, err := ask[*messages.Located](ctx, s, timed, question)
	if err != nil {
		return pin, s.andFreed(err)
	}
	if located.Pin != 0 {
		pin.Unpinner, pin.Block = farPin{s, located.Pin}, 1 // any but 0: the token says which
	}
	addr, err := s.mapping.Addr(located.Offset, ref.Size())
	if err != nil {
		pin.Release()
		return handle.Pin{}, cmp.Or(s.mapping.Err(), s.failure("%v", err))
	}
	pin.Region = transfer.Region{Medium: s.mapping, Addr: addr, Size: ref.Size()}
	return pin, nil
}
