// Package messages is for programs that have Proto.Actor actors of their own. An actor must not block in its Receive, so in place of
// calling the methods of a device, pool, queue or cache, it sends these messages to that one's PID. They are generated from allot.proto,
// and docs/protocol.md gives the rules.
package messages

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/allot/allot/core"
)

//go:generate go -C generate run .

// errMiss is what every Failed with CODE_MISS matches, of which cache.ErrMiss is one.
var errMiss = errors.New("allot: miss")

// An error gets the first code of which it matches every meaning.
var codes = []struct {
	code     Code
	meanings []error
}{
	{Code_CODE_MISS, []error{errMiss}},
	{Code_CODE_DEVICE, []error{core.ErrDevice}},
	{Code_CODE_DEADLINE_EXCEEDED, []error{core.ErrOutOfMemory, context.DeadlineExceeded}},
	{Code_CODE_CANCELED, []error{core.ErrOutOfMemory, context.Canceled}},
	{Code_CODE_TOO_LARGE, []error{core.ErrTooLarge}},
	{Code_CODE_OUT_OF_MEMORY, []error{core.ErrOutOfMemory}},
	{Code_CODE_INVALID, []error{core.ErrInvalid}},
	{Code_CODE_FREED, []error{core.ErrFreed}},
	{Code_CODE_NOT_HOST, []error{core.ErrNotHost}},
	{Code_CODE_CLOSED, []error{core.ErrClosed}},
}

// NewFailed gives the answer to request id that stands for err, which must not be nil. An error that matches none of
// package core's becomes core.ErrDevice.
func NewFailed(id uint64, err error) *Failed {
	// Protobuf refuses to send a string that is not UTF-8.
	failed := &Failed{Id: id, Code: Code_CODE_DEVICE, Text: strings.ToValidUTF8(err.Error(), "\uFFFD")}
	for _, c := range codes {
		if !slices.ContainsFunc(c.meanings, func(meaning error) bool { return !errors.Is(err, meaning) }) {
			failed.Code = c.code
			break
		}
	}
	return failed
}

// Error gives the failure's text.
func (x *Failed) Error() string { return x.GetText() }

// Is makes errors.Is match the core and context errors that the code stands for. An unknown code is core.ErrDevice.
func (x *Failed) Is(target error) bool {
	if other, ok := target.(*Failed); ok && other.GetCode() == Code_CODE_MISS {
		target = errMiss
	}
	for _, c := range codes {
		if c.code == x.GetCode() {
			return slices.Contains(c.meanings, target)
		}
	}
	return target == core.ErrDevice
}

// IgnoreDeadLetterLogging keeps a grant that found no receiver out of Proto.Actor's log: its issuer takes it back. The
// dead letter is still published on the event stream.
func (*Allocated) IgnoreDeadLetterLogging() {}

// IgnoreDeadLetterLogging is as for Allocated.
func (*AllocatedAll) IgnoreDeadLetterLogging() {}

// IgnoreDeadLetterLogging is as for Allocated.
func (*Opened) IgnoreDeadLetterLogging() {}
