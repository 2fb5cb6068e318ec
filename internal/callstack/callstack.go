// Package callstack records where a buffer was asked for, or freed.
package callstack

import (
	"bytes"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"unique"
)

// Deep enough to get through a framework to the user's own code.
const maxFrames = 48

// Stack is a call stack, stored once however many handles have it. The zero Stack has no frames.
type Stack struct {
	callers unique.Handle[[maxFrames]uintptr]
}

// Caller records the stack of the calling goroutine.
func Caller() Stack {
	var callers [maxFrames]uintptr
	runtime.Callers(2, callers[:])
	return Stack{unique.Make(callers)}
}

// Frames gives the stack innermost first, starting at the code that called allot.
func (s Stack) Frames() []runtime.Frame {
	if s == (Stack{}) {
		return nil
	}
	callers := s.callers.Value()
	var all []runtime.Frame
	frames := runtime.CallersFrames(slices.DeleteFunc(callers[:], func(pc uintptr) bool { return pc == 0 }))
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if len(all) > 0 || !isLibrary(frame) {
			all = append(all, frame)
		}
	}
	return all
}

func isLibrary(frame runtime.Frame) bool {
	pkg, ours := strings.CutPrefix(frame.Function, "github.com/allot/allot/")
	return ours && !strings.HasSuffix(frame.File, "_test.go") &&
		(strings.HasPrefix(pkg, "internal/") || strings.HasPrefix(pkg, "actors") || strings.HasPrefix(pkg, "pool."))
}

// String gives the function, file and line of each frame, in the form of a panic's.
func (s Stack) String() string {
	var text strings.Builder
	for _, frame := range s.Frames() {
		fmt.Fprintf(&text, "%s\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
	}
	return text.String()
}

// Texts formats each distinct stack once. The zero Texts is ready.
type Texts struct{ known map[Stack]string }

// Of is the stack's String.
func (t *Texts) Of(s Stack) string {
	text, known := t.known[s]
	if !known {
		if t.known == nil {
			t.known = map[Stack]string{}
		}
		text = s.String()
		t.known[s] = text
	}
	return text
}

// Includes reports whether the calling goroutine is inside a function, named by the end of its full name.
func Includes(function string) bool {
	return bytes.Contains(debug.Stack(), []byte(function+"("))
}

// Goroutine gives the number by which a traceback names the calling goroutine. It takes some microseconds.
func Goroutine() (number uint64) {
	var head [32]byte
	_, _ = fmt.Sscanf(string(head[:runtime.Stack(head[:], false)]), "goroutine %d", &number) // 0 stands for unknown
	return number
}
