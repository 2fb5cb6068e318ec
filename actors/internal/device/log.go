package device

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
)

// This file writes the allocation log, which package trace reads.

// Version 1 of the allocation log. Every later release must read what this writes.
const logHeader = "Thread,Time,Action,Pointer,Size,Stream\n"

const (
	// Rows that wait for the writer; 8 MiB, of which only what a burst reaches is touched.
	logBacklog = 1 << 18
	batchBytes = 64 << 10
	// How long Close waits for a slow writer.
	logPatience = 2 * time.Second
)

// logAction is what a row records.
type logAction uint8

const (
	logAllocate logAction = iota
	logFree
	logFailure
	gap // rows that were lost
)

var actionNames = [...]string{logAllocate: "allocate", logFree: "free", logFailure: "allocate failure", gap: "gap"}

type row struct {
	micros  int64
	action  logAction
	pointer uintptr
	size    int
}

// allocLog writes an allocation log on a goroutine of its own. Add and Close are for one goroutine at a time.
type allocLog struct {
	rows      chan row
	lost      int // since the last row that was queued
	abandoned atomic.Bool
	done      chan error // gets the outcome of write
}

// newLog starts a log, which the caller must Close.
func newLog(place core.Place, w io.Writer) *allocLog {
	l := &allocLog{rows: make(chan row, logBacklog), done: make(chan error, 1)}
	s := &sink{w: w, torn: []byte(logHeader)}
	fault.Go(place, func() error { return l.write(s) }, func(err error) { l.done <- err })
	return l
}

// Add queues a row, or counts it as lost. It never waits.
func (l *allocLog) Add(action logAction, pointer uintptr, size int) {
	// One place is kept for the gap that Close may have to add.
	if cap(l.rows)-len(l.rows) < 3 {
		l.lost++
		return
	}
	l.addGap()
	l.rows <- row{time.Now().UnixMicro(), action, pointer, size}
}

func (l *allocLog) addGap() {
	if l.lost > 0 {
		l.rows <- row{time.Now().UnixMicro(), gap, 0, l.lost}
		l.lost = 0
	}
}

// Close waits for the queued rows to be written. If that takes too long, they become one last gap. It reports that, or else the
// writer's first failure, since in both cases the log may end before its gap row.
func (l *allocLog) Close() error {
	l.addGap()
	close(l.rows)
	select {
	case err := <-l.done:
		return err
	case <-time.After(logPatience):
		l.abandoned.Store(true)
		return fmt.Errorf("the allocation log is incomplete, since its writer had not taken the last rows after %v", logPatience)
	}
}

func (l *allocLog) write(s *sink) error {
	for r := range l.rows {
		if l.abandoned.Load() {
			s.lose(r)
			continue
		}
		s.add(r)
		if len(l.rows) == 0 || len(s.text) >= batchBytes {
			s.flush()
		}
	}
	s.flush()
	s.flush() // for the gap, if the first failed
	if s.err != nil {
		return fmt.Errorf("the allocation log may be incomplete, since a write failed: %w", s.err)
	}
	return nil
}

// A sink keeps the file well formed through failed and short writes.
type sink struct {
	w    io.Writer
	torn []byte // the rest of a row that was begun
	lost row    // a gap that is not written yet, if its size is not 0
	text []byte
	rows []row // those in text
	err  error // the first failure of w
}

func (s *sink) lose(r row) {
	s.lost.micros, s.lost.action = r.micros, gap
	if r.action == gap {
		s.lost.size += r.size
	} else {
		s.lost.size++
	}
}

func (s *sink) add(r row) {
	s.addGap()
	s.format(r)
}

func (s *sink) addGap() {
	if s.lost.size > 0 {
		s.format(s.lost)
		s.lost.size = 0
	}
}

func (s *sink) format(r row) {
	s.rows = append(s.rows, r)
	t := time.UnixMicro(r.micros).UTC().AppendFormat(append(s.text, "0,"...), "15:04:05.000000")
	t = append(append(t, ','), actionNames[r.action]...)
	if r.pointer == 0 {
		t = append(t, ",(nil)"...)
	} else {
		t = strconv.AppendUint(append(t, ",0x"...), uint64(r.pointer), 16)
	}
	s.text = append(strconv.AppendInt(append(t, ','), int64(r.size), 10), ",0x0\n"...)
}

func (s *sink) flush() {
	s.addGap()
	written := 0
	s.torn = s.torn[s.put(s.torn):]
	if len(s.torn) == 0 {
		written = s.put(s.text)
	}
	kept := bytes.Count(s.text[:written], []byte{'\n'})
	if rest := s.text[written:]; written > 0 && s.text[written-1] != '\n' {
		s.torn = bytes.Clone(rest[:bytes.IndexByte(rest, '\n')+1])
		kept++
	}
	for _, r := range s.rows[kept:] {
		s.lose(r)
	}
	s.text, s.rows = s.text[:0], s.rows[:0]
}

// put gives how many bytes the writer took, and notes a failure or a panic.
func (s *sink) put(p []byte) int {
	if len(p) == 0 {
		return 0
	}
	defer func() {
		if recovered := recover(); recovered != nil {
			s.err = cmp.Or(s.err, fmt.Errorf("panic: %v", recovered))
		}
	}()
	n, err := s.w.Write(p)
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	s.err = cmp.Or(s.err, err)
	return min(max(n, 0), len(p))
}
