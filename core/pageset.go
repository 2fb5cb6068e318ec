package core

import "math/bits"

// A span is the pages from lo up to, but not including, hi.
type span struct{ lo, hi int }

func (s span) len() int { return max(s.hi-s.lo, 0) }

// A pageSet is a bitmap of page numbers that grows with its highest member.
type pageSet struct {
	words []uint64
	solid int // every page below this is a member, so a warm allocation reads no word
}

// mask gives the bits of word w that lie in s.
func (s span) mask(w int) uint64 {
	mask := ^uint64(0)
	if w == s.lo/64 {
		mask <<= s.lo % 64
	}
	if w == (s.hi-1)/64 {
		mask &= ^uint64(0) >> (63 - (s.hi-1)%64)
	}
	return mask
}

// add takes pages of which none is a member.
func (p *pageSet) add(s span) {
	if short := (s.hi+63)/64 - len(p.words); short > 0 {
		p.words = append(p.words, make([]uint64, short)...)
	}
	for w := s.lo / 64; w*64 < s.hi; w++ {
		p.words[w] |= s.mask(w)
	}

	if s.lo == p.solid {
		p.solid = p.first(span{s.hi, len(p.words) * 64}, false)
	}
}

// remove takes pages of which all are members.
func (p *pageSet) remove(s span) {
	for w := s.lo / 64; w*64 < s.hi; w++ {
		p.words[w] &^= s.mask(w)
	}

	p.solid = min(p.solid, s.lo)
	for len(p.words) > 0 && p.words[len(p.words)-1] == 0 {
		p.words = p.words[:len(p.words)-1]
	}
}

// missing counts the pages of s that are not members.
func (p *pageSet) missing(s span) int {
	s.lo = max(s.lo, p.solid)
	missing := s.len()
	for w := s.lo / 64; missing > 0 && w*64 < s.hi && w < len(p.words); w++ {
		missing -= bits.OnesCount64(p.words[w] & s.mask(w))
	}
	return missing
}

// matching gives the bits of word w that lie in s and are, or are not, members.
func (p *pageSet) matching(s span, w int, member bool) uint64 {
	var word uint64
	if w < len(p.words) {
		word = p.words[w]
	}
	if !member {
		word = ^word
	}
	return word & s.mask(w)
}

// first gives the lowest page of s that is, or is not, a member; s.hi if there is none.
func (p *pageSet) first(s span, member bool) int {
	for w := s.lo / 64; w*64 < s.hi && (!member || w < len(p.words)); w++ {
		if found := p.matching(s, w, member); found != 0 {
			return w*64 + bits.TrailingZeros64(found)
		}
	}
	return s.hi
}

// after gives one more than the highest page of s that is, or is not, a member; s.lo if there is none.
func (p *pageSet) after(s span, member bool) int {
	if member {
		s.hi = min(s.hi, len(p.words)*64)
	}
	for w := (s.hi - 1) / 64; s.len() > 0 && w >= s.lo/64; w-- {
		if found := p.matching(s, w, member); found != 0 {
			return w*64 + bits.Len64(found)
		}
	}
	return s.lo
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
