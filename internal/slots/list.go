package slots

const pageLength = 64

// List is a list that grows by pages, so no value ever moves. To copy a million values would stop an actor for tens of milliseconds.
// The zero List is empty.
type List[T any] struct {
	pages  []*[pageLength]T
	length int
}

// Len counts the values.
func (l *List[T]) Len() int { return l.length }

// Has reports whether an index is below Len.
func (l *List[T]) Has(index uint32) bool { return int(index) < l.length }

// At gives the value at an index below Len.
func (l *List[T]) At(index uint32) *T { return &l.pages[index/pageLength][index%pageLength] }

// Lengthen adds a zero value, and gives its index.
func (l *List[T]) Lengthen() uint32 {
	index := uint32(l.length)
	l.Reach(index)
	return index
}

// Reach is At for any index. It first lengthens the list with zero values, if need be.
func (l *List[T]) Reach(index uint32) *T {
	for int(index/pageLength) >= len(l.pages) {
		l.pages = append(l.pages, new([pageLength]T))
	}
	l.length = max(l.length, int(index)+1)
	return l.At(index)
}
