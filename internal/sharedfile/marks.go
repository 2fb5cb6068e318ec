package sharedfile

import "os"

// This file lets a server ask the kernel whether a client can still reach the file.
//
// The problem: a client that is paused, or whose link was reset, still has its mapping, and no message can prove otherwise.
//
// The rule: a client holds a mark from before it learns any offset until it has unmapped. The kernel drops the mark if the client
// dies. On Linux a mark is a lock on one byte, which the connection's token names.

// Mark stands for one client's mapping.
type Mark struct {
	Connection uint64
	Process    int // the client's id, as the client sees it; 0 if it did not say
}

// IsHeld reports whether the client may still have the file mapped. In doubt it may. detached is the client's own word that it has
// unmapped, which counts only where the kernel cannot tell.
func (mark Mark) IsHeld(file *os.File, detached bool) bool { return mark.isHeld(file, detached) }
