package owners

import "testing"

// MoveField makes Proto.Actor seem, until the test ends, to lack a private field: we look for it under another name.
func MoveField(t *testing.T, name, instead string) {
	linked, names := private, private.names
	for _, field := range []*string{&names.reached, &names.ended, &names.mailbox, &names.invoker, &names.self} {
		if *field == name {
			*field = instead
		}
	}
	private = findLayout(names)
	t.Cleanup(func() { private = linked })
}
