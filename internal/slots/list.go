package slots

const pageLength = 64

// List is a list of large values that grows without copying them. With a million, a copy would stop an actor for a fifth of a second.
type List[T any] struct {
	pages  []*[pageLength]T
	length int
}

// Len counts the values.
func (l *List[T]) Len() int { return l.length }

// At gives the value at an index below Len.
func (l *List[T]) At(index uint32) *T { return &l.pages[index/pageLength][index%pageLength] }

// Lengthen adds a zero value.
func (l *List[T]) Lengthen() {
	if l.length%pageLength == 0 {
		l.pages = append(l.pages, new([pageLength]T))
	}
	l.length++
}
