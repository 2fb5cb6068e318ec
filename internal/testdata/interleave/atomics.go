package interleave

type (
	Int32   = number[int32]
	Int64   = number[int64]
	Uint32  = number[uint32]
	Uint64  = number[uint64]
	Uintptr = number[uintptr]
)

type Pointer[T any] struct{ cell[*T] }

type cell[T comparable] struct{ value T }

func (c *cell[T]) Load() T {
	Step()
	return c.value
}

func (c *cell[T]) Store(value T) { c.Swap(value) }

func (c *cell[T]) Swap(value T) (old T) {
	Step()
	old, c.value = c.value, value
	return old
}

func (c *cell[T]) CompareAndSwap(old, value T) bool {
	Step()
	if c.value != old {
		return false
	}
	c.value = value
	return true
}

type number[T int32 | int64 | uint32 | uint64 | uintptr] struct{ cell[T] }

func (n *number[T]) Add(delta T) T {
	Step()
	n.value += delta
	return n.value
}

// Pool gives the newest value.
type Pool struct{ values []any }

func (p *Pool) Put(value any) {
	Step()
	p.values = append(p.values, value)
}

func (p *Pool) Get() (value any) {
	Step()
	if last := len(p.values) - 1; last >= 0 {
		value, p.values = p.values[last], p.values[:last]
	}
	return value
}
