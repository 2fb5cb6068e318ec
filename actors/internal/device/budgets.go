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

// open makes a share or claim in a turn.
func (d *Device) open(do func(func(*shell.Budget) error) error, open func(parent *shell.Budget, s *shell.Scope) (*shell.Budget, error)) (backend.Backend, error) {
	made := new(inner)
	made.Device = Device{&made.scope, d.source}
	err := do(func(parent *shell.Budget) error {
		_, err := open(parent, &made.scope)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &made.Device, nil
}

// Share implements backend.Backend.
func (d *Device) Share(config backend.ShareConfig) (backend.Backend, error) {
	return d.open(d.Do, func(parent *shell.Budget, s *shell.Scope) (*shell.Budget, error) {
		return openShare(parent, s, config)
	})
}

// Claim implements backend.Backend.
func (d *Device) Claim(most int64, defaults request.Options) (backend.Backend, error) {
	return d.open(d.DoLightly, func(parent *shell.Budget, s *shell.Scope) (*shell.Budget, error) {
		return openClaim(parent, s, most, &defaults, request.Owner{})
	})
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
