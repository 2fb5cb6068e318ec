//go:build linux || darwin

package devices

import (
	"errors"
	"iter"

	"github.com/allot/allot/core"
)

// This file gives a File's pages their blocks, and takes them back.
//
// The problem: the kernel caches a file on a disk in folios of up to 2 MiB, and a write to one page needs blocks for its whole folio.
// So on a full disk, a page that has its block still gets a SIGBUS if a neighbour is a hole.
//
// The rule: on a disk, an aligned piece of 2 MiB has all of its blocks for as long as any of its pages is committed. Its other pages
// hold zeros. In memory there are no such neighbours, and each page comes and goes alone.
//
// For example, a Commit of pages 0 and 1 allocates the first 2 MiB. A Decommit of page 0 only clears that page. A Decommit of page 1
// then punches a hole of 2 MiB.

const pieceSize = 2 << 20

// A pageSet has a bit for each page of a piece. No system has pages under 4 KiB.
type pageSet [pieceSize / 4096 / 64]uint64

// A stretch is the offsets in the file from start up to end.
type stretch struct{ start, end int64 }

func stretchAt(offset int64, size int) stretch { return stretch{offset, offset + int64(size)} }

func (s stretch) size() int64 { return s.end - s.start }

// byPiece gives the offset of each piece that s touches, and the part of s that is in it.
func (s stretch) byPiece() iter.Seq2[int64, stretch] {
	return func(yield func(int64, stretch) bool) {
		for piece := s.start &^ (pieceSize - 1); piece < s.end; piece += pieceSize {
			if !yield(piece, stretch{max(s.start, piece), min(s.end, piece+pieceSize)}) {
				return
			}
		}
	}
}

// marked gives the committed pages of a piece, as they would be once a part of it was committed or not.
func (f *file) marked(piece int64, part stretch, committed bool) pageSet {
	pages, pageSize := f.pieces[piece], int64(f.PageSize())
	for page := (part.start - piece) / pageSize; page*pageSize < part.end-piece; page++ {
		if committed {
			pages[page/64] |= 1 << (page % 64)
		} else {
			pages[page/64] &^= 1 << (page % 64)
		}
	}
	return pages
}

// back gives blocks to all of s, or to none of it. It goes piece by piece in memory too: a signal can undo a whole fallocate, so
// one large call might never finish.
func (f *file) back(s stretch) error {
	for piece, part := range s.byPiece() {
		var err error
		if f.inMemory {
			err = allocateBlocks(f.file, part.start, part.size())
		} else if _, inUse := f.pieces[piece]; !inUse {
			err = allocateBlocks(f.file, piece, pieceSize)
		}
		if err != nil {
			return errors.Join(err, f.punchUnused(stretch{s.start, part.end}))
		}
	}
	if !f.inMemory {
		for piece, part := range s.byPiece() {
			f.pieces[piece] = f.marked(piece, part, true)
		}
	}
	return nil
}

// punchUnused undoes a back that failed. It leaves alone the pieces that were in use before.
func (f *file) punchUnused(s stretch) (err error) {
	if f.inMemory {
		return punchHole(f.file, s.start, s.size())
	}
	for piece := range s.byPiece() {
		if _, inUse := f.pieces[piece]; !inUse {
			err = errors.Join(err, punchHole(f.file, piece, pieceSize))
		}
	}
	return err
}

// unback makes the pages of b, at s in the file, read as zeros, and frees the blocks that no other page needs. After an error, all
// of them still count as committed, as they do for the caller.
func (f *file) unback(b core.Block, s stretch) error {
	if f.inMemory {
		return punchHole(f.file, s.start, s.size())
	}
	// Only the first and the last piece can have other pages, so the rest make one hole.
	var hole stretch
	for piece, part := range s.byPiece() {
		if f.marked(piece, part, false) != (pageSet{}) {
			pages := bytesOf(b)[part.start-s.start:][:part.size()]
			if err := f.clearPages(pages, part.start); err != nil {
				return err
			}
		} else if hole.size() == 0 {
			hole = stretchAt(piece, pieceSize)
		} else {
			hole.end = piece + pieceSize
		}
	}
	if hole.size() > 0 {
		if err := punchHole(f.file, hole.start, hole.size()); err != nil {
			return err
		}
	}
	for piece, part := range s.byPiece() {
		f.pieces[piece] = f.marked(piece, part, false)
		if f.pieces[piece] == (pageSet{}) {
			delete(f.pieces, piece)
		}
	}
	return nil
}

// zeros is never written, so it costs no memory.
var zeros [pieceSize]byte

// writeZeros clears at most a piece, and keeps its blocks.
func (f *file) writeZeros(offset int64, size int) error {
	_, err := f.file.WriteAt(zeros[:size], offset)
	return err
}
