package wire

import (
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/messages"
)

// This file bounds the Go heap that the answers to Read messages take.
//
// The problem: Proto.Actor's remoting queues outgoing messages without bound. A client that sends many Reads and stops
// receiving would fill this process with Data answers.
//
// The rule: each node has a window of 8 MiB. A Read starts only when its bytes fit in the window, and they leave the window
// when remoting takes the answer from its queue.
//
// For example, of three Reads of 4 MiB from one node, two start at once. The third keeps its place on its block, and starts
// when the first answer is marshalled.

const (
	// The most bytes of Data that may be unsent for one node.
	windowBytes = 8 << 20
	// Remoting drops the queue of a lost link silently. So a window that has not moved for this long is dropped, and its Reads
	// fail.
	windowPatience = 15 * time.Second
)

// A window is the reads of one other node.
type window struct {
	unsent int // the bytes of reads that have started, and whose answers remoting has not taken
	held   []heldRead
	moved  bool // since watchWindow last looked
}

type heldRead struct {
	job  *blockio.Job
	size int
}

// outgoingData is Data that says when remoting takes it from its queue, which is when it is first marshalled.
type outgoingData struct {
	*messages.Data
	sent func()
}

func (d *outgoingData) ProtoReflect() protoreflect.Message {
	d.sent()
	return d.Data.ProtoReflect()
}

// holdForWindow holds a read back until its node's window has room for size bytes. Any goroutine may call sent to give that
// room back.
func (s *Server) holdForWindow(node string, job *blockio.Job, size int) (sent func()) {
	w := s.windows[node]
	if w == nil {
		w = new(window)
		s.windows[node] = w
		s.watchWindow(node, w)
	}
	w.moved = w.moved || w.unsent == 0
	job.Hold()
	w.held = append(w.held, heldRead{job, size})
	w.startSome()
	return sync.OnceFunc(func() {
		s.actor.Post(func() {
			w.unsent, w.moved = w.unsent-size, true
			w.startSome()
		})
	})
}

func (w *window) startSome() {
	for len(w.held) > 0 && w.unsent+w.held[0].size <= windowBytes {
		next := w.held[0]
		w.held[0], w.held, w.unsent = heldRead{}, w.held[1:], w.unsent+next.size
		next.job.Release(nil)
	}
}

func (s *Server) watchWindow(node string, w *window) {
	w.moved = false
	s.state.Timers.After(windowPatience, func() {
		if w.moved {
			s.watchWindow(node, w)
			return
		}
		delete(s.windows, node)
		for _, read := range w.held {
			read.job.Release(fmt.Errorf("%w: %v: %s has taken no bytes for %v", core.ErrDevice, s.state.Books.Place, node, windowPatience))
		}
		w.held = nil
	})
}
