package actors

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
)

// Leak is a handle that is out. In a LeakError it can also be a buffer that was freed, and is still pinned.
type Leak struct {
	_     struct{}
	Place core.Place
	Size  int
	// Stack has the function, file and line of each frame, from the code that asked. It is empty without WithStacks,
	// and for a buffer that was asked for by message.
	Tag, Stack string
	// Budget is the name of the share or claim that it is in, if any.
	Budget string
	// Owner is the id of the actor whose end frees it, if any. If that is not on the device's node, its address and a slash come first.
	Owner string
	// Since is when it was allocated or retained; Give and Resize keep that. It is zero without WithStacks.
	Since time.Time
	// PinnedBy names the copy, the stream or the lost client's mapping that uses it now, if any. Its memory comes back only when that has ended.
	PinnedBy string

	freed bool
	count string // the option that made it a count, if any
}

// LeakError is what Close returns, as a pointer, when its context ends with buffers out. It matches that context's error.
type LeakError struct {
	_ struct{}
	// Leaks has at most one entry for each 16 KiB of the process's total. The error's text says if there are more.
	Leaks []Leak
	isCut bool
	cause error
}

func newLeakError(out []backend.Holding, isCut bool, cause error) error {
	return &LeakError{Leaks: leaksOf(out), isCut: isCut, cause: cause}
}

func leaksOf(out []backend.Holding) []Leak {
	leaks := slices.Grow([]Leak(nil), len(out))
	var texts callstack.Texts
	for _, h := range out {
		leaks = append(leaks, Leak{
			Place: h.Place, Size: h.Size, Tag: h.Tag, Stack: texts.Of(h.Stack) + h.RemoteStack, Budget: h.Budget,
			Owner: h.Owner, Since: h.Since, PinnedBy: h.PinnedBy, freed: h.Freed, count: h.CountName(),
		})
	}
	return leaks
}

// Unwrap gives the error of the context that ended.
func (e *LeakError) Unwrap() error { return e.cause }

// Error groups the leaks by stack, largest first, and names the sizes and tags in each group.
func (e *LeakError) Error() string {
	const mostStacks, mostKinds = 100, 20
	var text strings.Builder
	var all, freed []*Leak // a Leak is large, so the groups point to them
	for i := range e.Leaks {
		all = append(all, &e.Leaks[i])
		if e.Leaks[i].freed {
			freed = append(freed, &e.Leaks[i])
		}
	}
	fmt.Fprintf(&text, "allot: buffers not freed: %d, with %d bytes", len(e.Leaks)-len(freed), totalSize(all)-totalSize(freed))
	if len(freed) > 0 {
		fmt.Fprintf(&text, "; freed but still pinned: %d, with %d bytes", len(freed), totalSize(freed))
	}
	if e.isCut {
		text.WriteString("; and more, which there is no room to list")
	}
	if e.cause != nil {
		fmt.Fprintf(&text, " (%v)", e.cause)
	}
	stacks := groupLeaks(all, func(l Leak) Leak { return Leak{Stack: l.Stack} })
	for _, sameStack := range stacks[:min(len(stacks), mostStacks)] {
		kinds := groupLeaks(sameStack, withoutSince)
		for _, same := range kinds[:min(len(kinds), mostKinds)] {
			fmt.Fprintf(&text, "\n%d x %s", len(same), same[0].describe())
		}
		if more := len(kinds) - mostKinds; more > 0 {
			fmt.Fprintf(&text, "\nand %d more sizes and tags", more)
		}
		if stack := strings.TrimSpace(sameStack[0].Stack); stack != "" {
			text.WriteString("\n  allocated at\n    " + strings.ReplaceAll(stack, "\n", "\n    "))
		}
	}
	if more := len(stacks) - mostStacks; more > 0 {
		fmt.Fprintf(&text, "\nand %d more stacks", more)
	}
	return text.String()
}

func withoutSince(l Leak) Leak {
	l.Since = time.Time{}
	return l
}

func (l Leak) describe() string {
	text := fmt.Sprintf("%d bytes on %v", l.Size, l.Place)
	if l.count != "" {
		text += ", " + l.count
	}
	if l.Tag != "" {
		text += fmt.Sprintf(", tagged %q", l.Tag)
	}
	if l.Budget != "" {
		text += fmt.Sprintf(", in %q", l.Budget)
	}
	if l.Owner != "" {
		text += fmt.Sprintf(", owned by %q", l.Owner)
	}
	if l.freed {
		text += ", freed but pinned by " + l.PinnedBy
	} else if l.PinnedBy != "" {
		text += ", pinned by " + l.PinnedBy
	}
	return text
}

func totalSize(leaks []*Leak) (bytes int64) {
	for _, l := range leaks {
		bytes += int64(l.Size)
	}
	return bytes
}

func groupLeaks(leaks []*Leak, key func(Leak) Leak) (groups [][]*Leak) {
	index := map[Leak]int{}
	for _, l := range leaks {
		i, known := index[key(*l)]
		if !known {
			i, groups = len(groups), append(groups, nil)
			index[key(*l)] = i
		}
		groups[i] = append(groups[i], l)
	}
	slices.SortStableFunc(groups, func(a, b []*Leak) int { return cmp.Compare(totalSize(b), totalSize(a)) })
	return groups
}
