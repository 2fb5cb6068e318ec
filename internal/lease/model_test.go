//go:build interleave

package lease

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/testdata/interleave"
)

func explore(t *testing.T, preemptions int, setUp func() ([]func(), func() error)) {
	orders, err := interleave.Explore(preemptions, setUp)
	require.NoError(t, err)
	t.Log(orders, "orders")
}

// Callers take and free while the actor recalls. The books must then have exactly the handles whose free takes a turn.
func TestRecallInterleavings(t *testing.T) {
	for _, c := range []struct{ callers, preemptions int }{{1, math.MaxInt}, {2, 3}} {
		explore(t, c.preemptions, func() ([]func(), func() error) {
			b, table := new(books), new(Table)
			lessor := Lessor{Table: table, Books: b, PoolSize: 1}
			table.Free(lessor.Lend(1, 0))
			var toFreeInTurn []ledger.Key
			caller := func() {
				if key := table.Take(); key != 0 && !table.Free(key) {
					toFreeInTurn = append(toFreeInTurn, key)
				}
			}
			return append(slices.Repeat([]func(){caller}, c.callers), lessor.RecallAll), func() error {
				if !slices.Equal(b.held, toFreeInTurn) || len(b.held)+len(b.freed) != 1 {
					return fmt.Errorf("the books hold %x, and the callers %x", b.held, toFreeInTurn)
				}
				return nil
			}
		})
	}
}

// Two takes never hold more than the peak, whoever has the credit.
func TestCreditInterleavings(t *testing.T) {
	explore(t, 2, func() ([]func(), func() error) {
		b, table := new(books), new(Table)
		lessor := Lessor{Table: table, Books: b, MostBytes: 1000}
		for _, key := range []ledger.Key{lessor.Lend(1, 100), lessor.Lend(1, 0)} {
			table.Free(key)
		}
		table.byCore.Put(&coreHints{round: table.round.Load(), core: 2, idle: [classes][]*lease{{table.leaseOf(1)}}})
		held := 0
		caller := func() {
			if table.TakeOfSize(60) != 0 {
				held += 60
			}
		}
		return []func(){caller, caller, lessor.RecallAll}, func() error {
			if held > 100 || held != b.heldBytes {
				return fmt.Errorf("the books hold %d, and the callers %d", b.heldBytes, held)
			}
			return nil
		}
	})
}

// A check that races the end of its handle never gives the address of the slot's next block.
func TestFindInterleavings(t *testing.T) {
	explore(t, math.MaxInt, func() ([]func(), func() error) {
		const first, second = generationStep | 1, 3*generationStep | 1
		table := new(Table)
		table.Publish(first, 100, 0)
		var err error
		return []func(){func() {
			if addr, _, found := table.Find(first); found && addr != 100 {
				err = errors.New("a stale handle got another block")
			}
		}, func() {
			table.Unpublish(first)
			table.Publish(second, 200, 0)
		}}, func() error { return err }
	})
}
