// Package slots has containers whose values are found by small numbers, and that grow without copying the values.
package slots

// Table gives each value a number, and uses the numbers of removed values again. No value has the number 0. The zero Table is empty.
type Table[T any] struct {
	values List[T]
	unused []uint32
}

// Add stores a value, and gives its number.
func (t *Table[T]) Add(value T) uint32 {
	number := uint32(t.Bound())
	if last := len(t.unused) - 1; last >= 0 {
		number, t.unused = t.unused[last], t.unused[:last]
	}
	*t.values.Reach(number) = value
	return number
}

// At gives the value with a number.
func (t *Table[T]) At(number uint32) *T { return t.values.At(number) }

// Remove forgets the value with a number.
func (t *Table[T]) Remove(number uint32) {
	var zero T
	*t.values.At(number) = zero
	t.unused = append(t.unused, number)
}

// Len counts the values.
func (t *Table[T]) Len() int { return t.Bound() - 1 - len(t.unused) }

// Bound is more than any number that was given.
func (t *Table[T]) Bound() int { return max(t.values.Len(), 1) }

// Rewind has the numbers of an empty table start from 1 again. A small table keeps its memory.
func (t *Table[T]) Rewind() {
	const fewPages = 4
	if len(t.values.pages) > fewPages {
		*t = Table[T]{}
	}
	t.values.length, t.unused = 0, t.unused[:0]
}
