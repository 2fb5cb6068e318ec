// Package lending lends an actor's memory. Books has what is lent, and to whom; Waiters has the requests that wait for memory. Both are
// plain state machines, used only in turns: they are told the time, and start nothing.
//
// A request comes in at serve.go, which asks package admission whether it may go now. Then grant.go takes the memory from the Source,
// and enters it in the ledger. Otherwise the request is parked in waiters.go, or gets an error from refusals.go. books.go takes memory
// back.
package lending
