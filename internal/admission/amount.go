package admission

// Amount is memory in the two measures that a budget has. Users state limits in Bytes, as requested. But memory runs out in
// Footprint: the whole pages or chunks that the blocks keep. A buffer of 1 KiB with a page of 4 KiB to itself is {1024, 4096}.
type Amount struct{ Bytes, Footprint int64 }

// unbounded is more than any limit, and can still be added to.
const unbounded = 1 << 60

// both gives the same number in each measure.
func both(n int64) Amount { return Amount{n, n} }

func (a Amount) plus(b Amount) Amount  { return Amount{a.Bytes + b.Bytes, a.Footprint + b.Footprint} }
func (a Amount) minus(b Amount) Amount { return Amount{a.Bytes - b.Bytes, a.Footprint - b.Footprint} }

// beyond is minus that stops at 0.
func (a Amount) beyond(b Amount) Amount { return a.minus(b).atLeast(Amount{}) }

func (a Amount) atLeast(b Amount) Amount {
	return Amount{max(a.Bytes, b.Bytes), max(a.Footprint, b.Footprint)}
}
func (a Amount) atMost(b Amount) Amount {
	return Amount{min(a.Bytes, b.Bytes), min(a.Footprint, b.Footprint)}
}

// fits reports whether a is within room in both measures.
func (a Amount) fits(room Amount) bool { return a.Bytes <= room.Bytes && a.Footprint <= room.Footprint }

func (a Amount) larger() int64  { return max(a.Bytes, a.Footprint) }
func (a Amount) smaller() int64 { return min(a.Bytes, a.Footprint) }

func oneIf(is bool) int {
	if is {
		return 1
	}
	return 0
}
