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

func (d *Device) newInner() *inner {
	made := new(inner)
	made.Device = Device{&made.scope, d.source}
	return made
}

// Share implements backend.Backend.
func (d *Device) Share(config backend.ShareConfig) (backend.Backend, error) {
	made, answer := d.newInner(), make(chan error, 1)
	err := d.Do(func(parent *shell.Budget) error {
		attempt := func() error {
			_, err := openShare(parent, &made.scope, config)
			return err
		}
		d.source.room.retryWhilePending(attempt, func(err error) { answer <- err })
		return nil
	})
	if err == nil {
		err = <-answer
	}
	if err != nil {
		return nil, err
	}
	return &made.Device, nil
}

// Claim implements backend.Backend.
func (d *Device) Claim(most int64, defaults request.Options) (backend.Backend, error) {
	made := d.newInner()
	err := d.DoLightly(func(parent *shell.Budget) error {
		_, err := openClaim(parent, &made.scope, most, &defaults, request.Owner{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return &made.Device, nil
}

func openShare(parent *shell.Budget, share *shell.Scope, config backend.ShareConfig) (*shell.Budget, error) {
	books := &parent.State.Books
	if config.Min < 0 || config.Max < 0 || config.Max > 0 && config.Min > config.Max {
		return nil, fmt.Errorf("%w: %v: Min is %d and Max is %d; neither may be negative, nor Min above Max", core.ErrInvalid, books.Place, config.Min, config.Max)
	}
	if !utf8.ValidString(config.Name) {
		return nil, fmt.Errorf("%w: %v: the name %q is not UTF-8, as that of a PID must be", core.ErrInvalid, books.Place, config.Name)
	}
	if err := books.Budgets.CheckNesting(&parent.Budget); err != nil {
		return nil, err
	}
	if err := books.Budgets.CheckMin(&parent.Budget, config.Min); err != nil {
		return nil, err
	}
	return parent.OpenShare(share, config.Name, config.Min, backend.Terms{Limit: cmp.Or(config.Max, parent.Scope().Terms().Limit)})
}

// openClaim makes a claim that closes when the owner among its defaults ends. via is the connection that asks, if any.
func openClaim(parent *shell.Budget, s *shell.Scope, most int64, defaults *request.Options, via request.Owner) (*shell.Budget, error) {
	books := &parent.State.Books
	if most < 0 {
		return nil, fmt.Errorf("%w: %v: the most of a claim is negative: %d", core.ErrInvalid, books.Place, most)
	}
	var owner request.Owner
	if defaults.Owner != nil {
		owner = via.Or(defaults.Owner)
	}
	if err := cmp.Or(books.Budgets.CheckNesting(&parent.Budget), defaults.Check(books.Place), books.CheckOwner(owner)); err != nil {
		return nil, err
	}
	if err := books.Budgets.CheckDefaults(&parent.Budget, defaults); err != nil {
		return nil, err
	}
	claim, err := parent.OpenClaim(s, most, defaults)
	if err == nil {
		closeWith(claim, owner)
	}
	return claim, err
}

// closeWith closes a share or claim when an owner ends, unless that is nobody.
func closeWith(b *shell.Budget, owner request.Owner) {
	if owner.PID != nil {
		b.Tie(&lending.Waiter{Request: request.Request{Via: owner}, Reply: lending.OnAnswer(b.BeginClose)})
	}
}
