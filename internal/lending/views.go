package lending

import "github.com/allot/allot/internal/admission"

// viewOf gives the budget beyond which errors and reasons name no tag and no neighbour, when they are for somebody in b. That is the
// nearest one that is a tenant's, or else the root.
func viewOf(b *admission.Budget) *admission.Budget {
	for !b.HasTenant && b.Parent() != nil {
		b = b.Parent()
	}
	return b
}

// nameFor gives the name of a budget, as somebody in the budget reader may know it.
func nameFor(reader, named *admission.Budget) string {
	if named.IsWithin(viewOf(reader)) {
		return named.Keeper.Name()
	}
	return "another budget"
}
