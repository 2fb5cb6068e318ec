package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/allot/allot/core"
)

// This file says what the driver's answers mean.

// result is a CUresult of cuda.h.
type result int32

const (
	success         result = 0
	outOfMemory     result = 2
	invalidDevice   result = 101
	invalidContext  result = 201
	invalidHandle   result = 400
	notFound        result = 500 // also our own answer for a function that the library lacks
	notReady        result = 600
	notSupported    result = 801
	captureImplicit result = 906
	capturedEvent   result = 907
	unknown         result = 999
)

// sticky reports whether cuda.h says that the context is ruined or gone after this result: 700, for example, is an illegal address.
// Any other result may last too, which only time tells. See failure.go.
func (r result) sticky(fn function) bool {
	switch r {
	case 4, 214, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810:
		return true
	case 911: // only when earlier work raised it
		return fn == cuStreamSynchronize || fn == cuEventSynchronize
	}
	return false
}

// kind gives the error of package core that a failed call stands for.
func (r result) kind(fn function) error {
	getsMemory := fn == cuMemCreate || fn == cuMemMap || fn == cuMemSetAccess || fn == cuMemAlloc || fn == cuMemHostAlloc
	if r == outOfMemory || r == notReady && getsMemory { // under WSL, a full card says "not ready"
		return core.ErrOutOfMemory
	}
	return core.ErrDevice
}

// whyUnavailable explains a result that means, while a card is being opened, that this process cannot have it. It gives "" for others.
func (r result) whyUnavailable() string {
	switch r {
	case 100, invalidDevice:
		return "no card"
	case 3, 34, 36, 304, notFound, 800, notSupported, 803, 804: // a stub, an old or mismatched driver, or a sandbox
		return "no driver that works here"
	case 46, 216, 808, 809: // another process has the card to itself, or the MPS server has no room for a client
		return "the card is busy"
	case outOfMemory:
		return "too little memory is free for a context"
	case 102:
		return "the card is not licensed"
	case 802, 805, 806, 807: // the fabric manager, or the MPS server
		return "the driver's daemons are not ready"
	}
	return ""
}

// A callError is a call of the driver that failed.
type callError struct {
	fn     function
	result result
	name   string // the driver's own, for the result
}

func (e callError) Error() string { return fmt.Sprintf("%s: %s (%d)", e.fn, e.name, e.result) }

func (d *driver) describe(fn function, r result) callError {
	e := callError{fn, r, "an error without a name"}
	var text *byte
	if d.invoke(cuGetErrorName, uintptr(r), uintptr(unsafe.Pointer(&text))) == success && text != nil {
		e.name = cString(text)
	}
	return e
}

// resultOf gives the driver's result within an error, or success if there is none.
func resultOf(err error) result {
	failed, _ := errors.AsType[callError](err)
	return failed.result
}
