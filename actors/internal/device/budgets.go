package device

import (
	"cmp"
	"fmt"
	"unicode/utf8"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// inner is a share or claim, in one allocation.
type inner struct {
	Device
	scope shell.Scope
}

func (d *Device) prepare(name string, isClaim bool, limit int64) (*Device, error) {
	made := new(inner)
	made.Device = Device{&made.scope, d.source}
	return &made.Device, made.Prepare(d.Scope, name, isClaim, limit)
}

func (d *Device) openInTurn(open func() (*Device, error)) (backend.Backend, error) {
	var opened *Device
	err := d.Actor().Do(func(*shell.State) (err error) {
		opened, err = open()
		return err
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// Share implements backend.Backend.
func (d *Device) Share(config backend.ShareConfig) (backend.Backend, error) {
	return d.openInTurn(func() (*Device, error) { return d.openShare(config) })
}

// Claim implements backend.Backend.
func (d *Device) Claim(most int64, defaults request.Defaults) (backend.Backend, error) {
	return d.openInTurn(func() (*Device, error) { return d.openClaim(most, defaults, request.Owner{PID: defaults.Owner}) })
}

func (d *Device) openShare(config backend.ShareConfig) (*Device, error) {
	books := &d.Actor().State().Books
	if config.Min < 0 || config.Max < 0 || config.Max > 0 && config.Min > config.Max {
		return nil, fmt.Errorf("%w: %v: Min is %d and Max is %d; neither may be negative, nor Min above Max", core.ErrInvalid, books.Place, config.Min, config.Max)
	}
	if !utf8.ValidString(config.Name) {
		return nil, fmt.Errorf("%w: %v: the name %q is not UTF-8, as that of a PID must be", core.ErrInvalid, books.Place, config.Name)
	}
	if err := books.Accounts.CheckNesting(&d.Account); err != nil {
		return nil, err
	}
	if err := books.Accounts.CheckMin(&d.Account, config.Min); err != nil {
		return nil, err
	}
	if config.Min > 0 && !d.source.memory.Leaves(config.Min+books.Queue.MustLeave(&d.Account.Budget, config.Min)) {
		return nil, fmt.Errorf("%w: %v: a Min of %d is not free, since live blocks keep %d in whole pages", core.ErrOutOfMemory, books.Place, config.Min, d.source.memory.InUse())
	}
	limit := cmp.Or(config.Max, d.Lineage().Limit)
	share, err := d.prepare(config.Name, false, limit)
	if err != nil {
		return nil, err
	}
	books.Accounts.OpenShare(&share.Account, &d.Account, config.Min, limit)
	return share, nil
}

func (d *Device) openClaim(most int64, defaults request.Defaults, owner request.Owner) (*Device, error) {
	books := &d.Actor().State().Books
	if most < 0 {
		return nil, fmt.Errorf("%w: %v: the most of a claim is negative: %d", core.ErrInvalid, books.Place, most)
	}
	if err := cmp.Or(books.Accounts.CheckNesting(&d.Account), request.CheckAlignment(books.Place, defaults.Alignment), books.CheckOwner(owner)); err != nil {
		return nil, err
	}
	claim, _ := d.prepare("", true, most) // only a name can fail
	if err := books.Accounts.OpenClaim(&claim.Account, &d.Account, most); err != nil {
		return nil, err
	}
	claim.Defaults = defaults
	claim.endWith(owner)
	return claim, nil
}

// endWith closes a share or claim when an owner ends, unless that is nobody.
func (d *Device) endWith(owner request.Owner) {
	if owner.PID != nil {
		d.Tie(&lending.Waiter{Request: request.Request{Owner: owner}, Reply: lending.OnAnswer(d.Begin)})
	}
}
