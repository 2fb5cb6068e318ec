// Package slots is a table that gives each value a small number, and uses the numbers of removed values again.
package slots

// Table holds values by number. No value has the number 0. The zero Table is empty.
type Table[T any] struct {
	values []T
	unused []uint32
}

// Add stores a value, and gives its number.
func (t *Table[T]) Add(value T) uint32 {
	if last := len(t.unused) - 1; last >= 0 {
		number := t.unused[last]
		t.unused = t.unused[:last]
		t.values[number] = value
		return number
	}
	if t.values == nil {
		t.values = make([]T, 1)
	}
	t.values = append(t.values, value)
	return uint32(len(t.values) - 1)
}

// At gives the value with a number. The pointer is good until the next Add.
func (t *Table[T]) At(number uint32) *T { return &t.values[number] }

// Remove forgets the value with a number.
func (t *Table[T]) Remove(number uint32) {
	var zero T
	t.values[number] = zero
	t.unused = append(t.unused, number)
}

// Len counts the values.
func (t *Table[T]) Len() int { return t.Bound() - 1 - len(t.unused) }

// Bound is more than any number that was given.
func (t *Table[T]) Bound() int { return max(len(t.values), 1) }

// Clear forgets every value, so that numbers start from 1 again. A small table keeps its memory.
func (t *Table[T]) Clear() {
	const small = 256
	if t.values == nil || cap(t.values) > small {
		*t = Table[T]{}
		return
	}
	clear(t.values)
	t.values, t.unused = t.values[:1], t.unused[:0]
}

// Reach gives an element of a list, which it first lengthens with zeros if need be.
func Reach[T any](list *[]T, index uint32) *T {
	if missing := int(index) + 1 - len(*list); missing > 0 {
		*list = append(*list, make([]T, missing)...)
	}
	return &(*list)[index]
}
