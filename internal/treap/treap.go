// Package treap is a balanced search tree in which each node keeps a summary of its subtree, so that a search can skip
// whatever cannot match. Each operation takes logarithmic time, and allocates nothing.
package treap

import "errors"

// Item is a pointer to a value that has a Node.
type Item[T any] interface {
	comparable
	// Before orders the items. No two are equal, and an item's key may not change while it is in a tree.
	Before(other T) bool
	// Summarize sets the summary of the item's subtree from those of its children, which may be nil. It reports a change.
	Summarize(left, right T) (changed bool)
}

// Node is an item's place in a tree.
type Node[T Item[T]] struct {
	item                T
	parent, left, right *Node[T]
	priority            uint64 // no lower than its children's
}

// Tree is a set of items. The zero Tree is empty.
type Tree[T Item[T]] struct {
	root     *Node[T]
	inserted uint64
}

// Item gives the node's item, or nil for a nil node.
func (n *Node[T]) Item() (item T) {
	if n != nil {
		item = n.item
	}
	return item
}

// Children gives the items below the node, which may be nil.
func (n *Node[T]) Children() (left, right T) { return n.left.Item(), n.right.Item() }

// Root gives the item whose summary covers all, or nil.
func (t *Tree[T]) Root() T { return t.root.Item() }

// First gives the item that is before all others, or nil.
func (t *Tree[T]) First() T {
	n := t.root
	for n != nil && n.left != nil {
		n = n.left
	}
	return n.Item()
}

// Scramble turns a counter into a number that looks random, so that no state machine needs a source of those.
func Scramble(x uint64) uint64 {
	x *= 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Insert adds an item, whose node n is in no tree.
func (t *Tree[T]) Insert(n *Node[T], item T) {
	t.inserted++
	*n = Node[T]{item: item, priority: Scramble(t.inserted)}
	link := &t.root
	for *link != nil {
		n.parent = *link
		if item.Before(n.parent.item) {
			link = &n.parent.left
		} else {
			link = &n.parent.right
		}
	}
	*link = n
	for n.parent != nil && n.priority > n.parent.priority {
		below := n.parent
		t.rotateUp(n)
		below.summarize()
	}
	n.summarize()
	n.parent.Update()
}

// Remove takes a node out.
func (t *Tree[T]) Remove(n *Node[T]) {
	above := n.parent
	for n.left != nil || n.right != nil {
		if n.right == nil || n.left != nil && n.left.priority > n.right.priority {
			t.rotateUp(n.left)
		} else {
			t.rotateUp(n.right)
		}
	}
	*t.linkTo(n) = nil
	for rotated := n.parent; rotated != above; rotated = rotated.parent {
		rotated.summarize()
	}
	above.Update()
	*n = Node[T]{}
}

// Update mends the summaries after a change in the node's item.
func (n *Node[T]) Update() {
	for n != nil && n.summarize() {
		n = n.parent
	}
}

func (n *Node[T]) summarize() bool { return n.item.Summarize(n.Children()) }

func (t *Tree[T]) linkTo(n *Node[T]) **Node[T] {
	switch {
	case n.parent == nil:
		return &t.root
	case n.parent.left == n:
		return &n.parent.left
	}
	return &n.parent.right
}

// rotateUp makes n the parent of its parent. It leaves the summaries to its caller.
func (t *Tree[T]) rotateUp(n *Node[T]) {
	p := n.parent
	*t.linkTo(p) = n
	var moved *Node[T]
	if p.left == n {
		moved = n.right
		p.left, n.right = moved, p
	} else {
		moved = n.left
		p.right, n.left = moved, p
	}
	if moved != nil {
		moved.parent = p
	}
	n.parent, p.parent = p.parent, n
}

// Check reports a node that is out of order, or whose summary is stale. It reads every node, so it is for tests.
func (t *Tree[T]) Check() error {
	var previous *Node[T]
	var check func(n, parent *Node[T]) error
	check = func(n, parent *Node[T]) error {
		if n == nil {
			return nil
		}
		if err := check(n.left, n); err != nil {
			return err
		}
		if n.parent != parent || parent != nil && n.priority > parent.priority || previous != nil && !previous.item.Before(n.item) {
			return errors.New("a node of a treap is out of place")
		}
		if n.summarize() {
			return errors.New("a node of a treap had a stale summary")
		}
		previous = n
		return check(n.right, n)
	}
	return check(t.root, nil)
}
