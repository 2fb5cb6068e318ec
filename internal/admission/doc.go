// Package admission decides which waiting request is served next. It is a plain state machine: it is told the time and the supply
// of memory, names a request to attempt, and gives the deadline by which it must be asked again.
//
// Budgets form a tree: the root, shares, and claims as leaves. Shares take turns by what they hold, and in each the waiters are in
// order of priority and then of age. A request that fits is served, unless one of these rules holds it back:
//
//	safety.go      the grant would leave a claim unable to finish. forecast.go says what a claim may yet need
//	precedence.go  the request would begin a claim, while a claim that has begun lacks room
//	crowd.go       the request would begin a claim, and so many have begun that they lately had to wait
//	drain.go       room is being gathered for an earlier waiter
//	limit.go       a limit is being lowered
//
// gate.go puts those rules together, choose.go finds the first waiter that passes them, and reason.go names the rule that a waiter
// does not pass. When nobody can be served, shortage.go measures what is missing, pressure.go asks caches for that, and jam.go is the
// last resort.
package admission
