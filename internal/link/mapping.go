package link

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/sharedfile"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// openMapping has the session reach the device's bytes through its file.
func (s *session) openMapping() (err error) {
	if err := s.require(wire.FeatureLocate); err != nil {
		return err
	}
	if s.attached.File == "" {
		return fmt.Errorf("%w: only a devices.File can be mapped, and %s/%s is of the kind %q", core.ErrInvalid, s.device.Address, s.device.Id, s.attached.Kind)
	}
	s.mapping, err = sharedfile.Open(s.attached.File, s.attached.FileIdentity)
	if err != nil {
		return fmt.Errorf("%w: cannot map %s/%s: %w", core.ErrInvalid, s.device.Address, s.device.Id, err)
	}
	s.config.Host, s.config.Memory, s.config.File = true, s.mapping, s.mapping
	return nil
}

// A hold is a second handle that stands for a pin.
type hold struct {
	session *session
	held    *messages.Handle
}

func (h hold) Unpin(ledger.BlockID) { h.session.tell(&messages.Free{Handle: h.held}) }

func (s *session) openMapped(ref handle.Ref, access handle.Access) (pin handle.Pin, _ error) {
	located, err := aboutHandle[*messages.Located](s, func(id uint64) answer {
		return &messages.Locate{Id: id, Handle: ref.Handle(), ForWriting: access != handle.ToRead, Hold: access.Pins(), Connection: s.attached.Connection}
	})
	if err != nil {
		return pin, err
	}
	if located.Held != nil {
		pin.Unpinner, pin.Block = hold{s, located.Held}, 1 // any but 0: the hold knows its handle
	}
	addr, err := s.mapping.Addr(located.Offset, ref.Size())
	if err != nil {
		pin.Release()
		return handle.Pin{}, s.failure("%v", err)
	}
	pin.Region = transfer.Region{Medium: s.mapping, Addr: addr, Size: ref.Size()}
	return pin, nil
}
