package core

import (
	"math"
	"math/bits"
	"slices"
)

// This file records which pages of a region are committed.
//
// The problem: a region may have terabytes of addresses of which few are committed, because a growable block sets aside all that
// it may ever need. One bit for every page would cost Go heap, and time in every scan, for addresses that hold nothing.
//
// The rule: the bitmap is cut into sheets of 4096 pages, and only the sheets that have a member exist. So the memory of the set,
// and the time of a scan, depend on what is committed, and not on how far apart it lies.
//
// For example, the set {0, 1, 5_000_000} has two sheets, numbered 0 and 1220. A search for the first member from page 2 reads
// the rest of sheet 0, and goes straight on to sheet 1220.

// A span is the pages from lo up to, but not including, hi.
type span struct{ lo, hi int }

func (s span) len() int { return max(s.hi-s.lo, 0) }

// mask gives the bits of word w that lie in s. Word w stands for the 64 pages from 64*w, and must overlap s.
func (s span) mask(w int) uint64 {
	mask := ^uint64(0)
	if w == s.lo>>6 {
		mask <<= s.lo & 63
	}
	if w == (s.hi-1)>>6 {
		mask &= ^uint64(0) >> (-s.hi & 63)
	}
	return mask
}

const (
	sheetBits  = 12
	sheetPages = 1 << sheetBits
	sheetWords = sheetPages / 64
)

// A sheet is the bitmap of the pages from number*sheetPages.
type sheet struct {
	number int
	words  *[sheetWords]uint64
}

// part gives the pages of s that the sheet covers.
func (sh sheet) part(s span) span {
	return span{max(s.lo, sh.number*sheetPages), min(s.hi, (sh.number+1)*sheetPages)}
}

// word finds word w, which is counted from the start of the region.
func (sh sheet) word(w int) *uint64 { return &sh.words[uint(w)%sheetWords] }

// matching gives the bits of word w that lie in s and are members, or with member false are not.
func (sh sheet) matching(s span, w int, member bool) uint64 {
	if member {
		return *sh.word(w) & s.mask(w)
	}
	return ^*sh.word(w) & s.mask(w)
}

// A pageSet is a set of page numbers.
type pageSet struct {
	sheets []sheet // by rising number; each has a member
	solid  int     // every page below this is a member, so most warm allocations read no sheet
	recent int     // the index of the sheet that missing read last; only a guess, since sheets move
}

// seek gives the index of the sheet that covers a page, or else the index at which that sheet would be inserted.
func (p *pageSet) seek(page int) int {
	number := page >> sheetBits
	if number < len(p.sheets) && p.sheets[number].number == number { // no lower sheet is absent, which is the usual case
		return number
	}
	i, _ := slices.BinarySearchFunc(p.sheets, number, func(sh sheet, number int) int { return sh.number - number })
	return i
}

// add takes pages of which none is a member.
func (p *pageSet) add(s span) {
	p.flip(s)
	if s.lo == p.solid {
		p.solid = p.first(span{s.hi, math.MaxInt}, false)
	}
}

// remove takes pages of which all are members.
func (p *pageSet) remove(s span) {
	p.flip(s)
	p.solid = min(p.solid, s.lo)
}

// flip inverts the bits of s. It makes the sheets that are absent, and drops those that become empty.
func (p *pageSet) flip(s span) {
	for s.len() > 0 {
		i, number := p.seek(s.lo), s.lo/sheetPages
		if i == len(p.sheets) || p.sheets[i].number != number {
			p.sheets = slices.Insert(p.sheets, i, sheet{number, new([sheetWords]uint64)})
		}
		sh := p.sheets[i]
		part := sh.part(s)
		for w := part.lo / 64; w*64 < part.hi; w++ {
			*sh.word(w) ^= part.mask(w)
		}
		if *sh.words == [sheetWords]uint64{} {
			p.sheets = slices.Delete(p.sheets, i, i+1)
		}
		s.lo = part.hi
	}
}

// missing counts the pages of s that are not members.
func (p *pageSet) missing(s span) int {
	s.lo = max(s.lo, p.solid)
	missing := s.len()
	// A warm allocation above solid comes here, and mostly lies in the same sheet as the one before it.
	for s.lo < s.hi {
		if p.recent >= len(p.sheets) || p.sheets[p.recent].number != s.lo>>sheetBits {
			p.recent = p.seek(s.lo)
			if p.recent == len(p.sheets) {
				break
			}
		}
		sh := p.sheets[p.recent]
		part := sh.part(s)
		for w := part.lo >> 6; w*64 < part.hi; w++ {
			missing -= bits.OnesCount64(*sh.word(w) & s.mask(w))
		}
		s.lo = part.hi
	}
	return missing
}

// first gives the lowest page of s that is a member, or with member false is not. It gives s.hi if there is none.
func (p *pageSet) first(s span, member bool) int {
	for _, sh := range p.sheets[p.seek(s.lo):] {
		part := sh.part(s)
		if part.len() == 0 || !member && part.lo > s.lo {
			break
		}
		for w := part.lo / 64; w*64 < part.hi; w++ {
			if found := sh.matching(part, w, member); found != 0 {
				return w*64 + bits.TrailingZeros64(found)
			}
		}
		s.lo = part.hi
	}
	if member {
		return s.hi
	}
	return min(s.lo, s.hi) // no sheet covers s.lo, or all of s has been read
}

// after gives one more than the highest page of s that is a member, or with member false is not. It gives s.lo if there is none.
func (p *pageSet) after(s span, member bool) int {
	for _, sh := range slices.Backward(p.sheets[:p.seek(s.hi+sheetPages-1)]) {
		part := sh.part(s)
		if part.len() == 0 || !member && part.hi < s.hi {
			break
		}
		for w := (part.hi - 1) / 64; w >= part.lo/64; w-- {
			if found := sh.matching(part, w, member); found != 0 {
				return w*64 + bits.Len64(found)
			}
		}
		s.hi = part.lo
	}
	if member {
		return s.lo
	}
	return max(s.lo, s.hi) // no sheet covers the page below s.hi, or all of s has been read
}

// firstRun gives the lowest run of members, or of non-members, in s. It is empty if there is none.
func (p *pageSet) firstRun(s span, member bool) span {
	lo := p.first(s, member)
	return span{lo, p.first(span{lo, s.hi}, !member)}
}

// lastRun gives the highest run of members in s, cut to its highest most pages. It is empty if there is none.
func (p *pageSet) lastRun(s span, most int) span {
	hi := p.after(s, true)
	return span{p.after(span{max(s.lo, hi-most), hi}, false), hi}
}
