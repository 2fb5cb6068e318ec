package core

const headLength, shelfLength = 1 << 16, 1 << 12

// A table is an array whose growth never takes long. To copy a million values would stop a device for tens of milliseconds. So only its
// head grows by copying, and later values lie on shelves that never move. The head is there for speed: most devices need no more, and
// shelves alone made an allocation a fifth slower.
type table[Index ~uint32, T any] struct {
	head    []T
	shelves []*[shelfLength]T
	length  Index
}

func (t *table[Index, T]) at(i Index) *T {
	if int(i) < len(t.head) {
		return &t.head[i]
	}
	return &t.shelves[(i-headLength)/shelfLength][i%shelfLength]
}

// lengthen adds a zero value, and gives its index. It may move the head, so a pointer from before the call must not be used after it.
func (t *table[Index, T]) lengthen() Index {
	if t.length < headLength {
		var zero T
		t.head = append(t.head, zero)
	} else if t.length%shelfLength == 0 {
		t.shelves = append(t.shelves, new([shelfLength]T))
	}
	t.length++
	return t.length - 1
}
