package lending

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// bytesSource counts bytes, and places nothing.
type bytesSource struct{ room int }

func (*bytesSource) Admit(*request.Request) error { return nil }

func (s *bytesSource) TakeAll(want Want, _ []int, _ []ledger.Memory) (admission.Obstacle, error) {
	_, obstacle, err := s.Take(&want)
	return obstacle, err
}

func (s *bytesSource) Take(want *Want) (ledger.Memory, admission.Obstacle, error) {
	if want.Size > s.room {
		return ledger.Memory{}, admission.AwaitsFree, core.ErrOutOfMemory
	}
	s.room -= want.Size
	return ledger.Memory{}, admission.None, nil
}

func (s *bytesSource) Put(block *ledger.Block) error {
	s.room += block.Size
	return nil
}

func (*bytesSource) Awaits(Want) admission.Obstacle { return admission.AwaitsFree }
func (s *bytesSource) Resize(_ *ledger.Block, from int, want Want) (admission.Obstacle, error) {
	want.Size -= from
	_, obstacle, err := s.Take(&want)
	return obstacle, err
}

func (*bytesSource) Reuser() Reuser { return nil }
func (*bytesSource) Inspect(dirty []core.Block, _ *ledger.Block, _ int, _ uint64) []core.Block {
	return dirty
}
func (*bytesSource) Locate(*ledger.Block) transfer.Region { return transfer.Region{} }
func (s *bytesSource) Supply() admission.Supply           { return admission.Supply{Free: int64(s.room)} }
func (*bytesSource) Shortage(int, error, Circumstances, *admission.Budget) error {
	return core.ErrOutOfMemory
}

// wasteless is the Tenants of a source whose blocks keep just their bytes.
type wasteless struct {
	Tenants
	books *Books
}

func (wasteless) Measure(size, _, _ int, _ ledger.Count) (extent, worst int64) {
	return int64(size), int64(size)
}
func (wasteless) Vacate(core.Block, uint64) {}

func (w wasteless) Footprint(slot uint32) (footprint, largestGap int64) {
	return (*w.books.Budgets.bySlot.At(slot)).Figures().Used, 0
}

// countedOwners knows an owner by the length of its name, and counts its uses.
type countedOwners map[ledger.Owner]int

func (countedOwners) Check(request.Owner) error  { return nil }
func (c countedOwners) UseAgain(id ledger.Owner) { c[id]++ }
func (c countedOwners) Release(id ledger.Owner)  { c[id]-- }

func (countedOwners) Who(id ledger.Owner) request.Owner {
	return request.Owner{PID: actor.NewPID("", strings.Repeat("a", int(id)))}
}

func (c countedOwners) Use(who request.Owner) ledger.Owner {
	id := ledger.Owner(len(who.PID.Id))
	c[id]++
	return id
}

type quietKeeper struct{}

func (quietKeeper) Name() string { return "a budget" }

// A caller makes one request, and keeps its answers.
type caller struct {
	waiter  Waiter
	answers int
	keys    *[]ledger.Key
}

func (*caller) Abandoned() bool { return false }

func (c *caller) Answer(key ledger.Key, err error) {
	c.answers++
	if err == nil {
		*c.keys = append(*c.keys, key)
		if all := c.waiter.Request.All; all != nil {
			*c.keys = append(*c.keys, all.Keys...)
		}
	}
}

func TestEveryRequestGetsOneAnswerAndNothingIsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 32
		source, uses, now := &bytesSource{limit}, countedOwners{}, time.Unix(1, 0)
		root := &admission.Budget{Keeper: quietKeeper{}}
		queue := admission.NewQueue(root, admission.Config{Limit: limit})
		var books Books
		books.Init(Config{Source: source, Tenants: wasteless{books: &books}, Owners: uses, Root: root, Queue: queue})
		budgets := []*admission.Budget{root}
		anyBudget := func(t *rapid.T) *admission.Budget {
			return budgets[rapid.IntRange(0, len(budgets)-1).Draw(t, "budget")]
		}
		ws := NewWaiters(&books, 8, func(*admission.Budget) {})
		var keys []ledger.Key // some are stale
		var pins []ledger.BlockID
		var callers []*caller
		anyOwner := rapid.SampledFrom([]request.Owner{{}, {PID: actor.NewPID("", "a")}, {PID: actor.NewPID("", "bb")}})
		anyKey := func(t *rapid.T) ledger.Key { return rapid.SampledFrom(append(keys, 0)).Draw(t, "key") }
		settle := func() {
			for ws.HasUnpinned() {
				require.NoError(t, ws.ServeUnpinned())
			}
			for books.HasSpent() {
				require.NoError(t, books.PutSpent())
			}
			ws.Serve(now)
			require.NoError(t, ws.Check())
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": func(t *rapid.T) {
				c := &caller{keys: &keys}
				callers = append(callers, c)
				c.waiter.Reply, c.waiter.Budget = c, anyBudget(t)
				c.waiter.Request = request.Request{
					Size: rapid.IntRange(1, limit).Draw(t, "size"), Via: anyOwner.Draw(t, "owner"),
					Wait: rapid.Bool().Draw(t, "wait"), Lazy: rapid.IntRange(0, 9).Draw(t, "lazy") == 9,
				}
				if r := &c.waiter.Request; !r.Lazy && rapid.Bool().Draw(t, "several") {
					r.All = &request.All{Sizes: []int{r.Size / 2, r.Size - r.Size/2}, Keys: make([]ledger.Key, 2)}
				}
				if key, mustPark, err := ws.Request(c.waiter.Budget, &c.waiter.Request); mustPark {
					ws.Park(&c.waiter, now)
				} else {
					c.Answer(key, err)
				}
			},
			"open": func(t *rapid.T) {
				a, parent := &admission.Budget{Keeper: quietKeeper{}}, anyBudget(t)
				most := rapid.Int64Range(1, limit).Draw(t, "most")
				least := rapid.Int64Range(0, most/2).Draw(t, "min")
				switch isClaim := rapid.Bool().Draw(t, "claim"); {
				case books.Budgets.CheckNesting(parent) != nil:
				case isClaim && books.Budgets.OpenClaim(a, parent, most, new(request.Options)) == nil:
					budgets = append(budgets, a)
				case !isClaim && books.Budgets.CheckMin(parent, least) == nil:
					books.Budgets.OpenShare(a, parent, least, most)
					budgets = append(budgets, a)
				}
			},
			"withdraw": func(t *rapid.T) {
				if len(callers) > 0 {
					ws.Withdraw(&rapid.SampledFrom(callers).Draw(t, "caller").waiter, now)
				}
			},
			"free": func(t *rapid.T) {
				key := anyKey(t)
				require.Equal(t, books.Ledger.Find(key) == 0, errors.Is(books.Free(key, callstack.Stack{}), core.ErrFreed))
			},
			"retain": func(t *rapid.T) {
				key, _ := books.Retain(anyKey(t), anyOwner.Draw(t, "owner"), callstack.Stack{})
				keys = append(keys, key)
			},
			"give": func(t *rapid.T) {
				key, _ := books.Give(anyKey(t), anyOwner.Draw(t, "owner"))
				keys = append(keys, key)
			},
			"pin": func(t *rapid.T) {
				if id := books.Ledger.Find(anyKey(t)); id != 0 {
					books.Ledger.Pin(id)
					pins = append(pins, id)
				}
			},
			"unpin": func(*rapid.T) {
				if len(pins) > 0 {
					books.Unpin(pins[0])
					pins = pins[1:]
				}
			},
			"resize": func(t *rapid.T) {
				key, size := anyKey(t), rapid.IntRange(1, limit).Draw(t, "size")
				switch block, err := books.Resizes.Resizable(key); {
				case err != nil:
				case size <= block.Size:
					require.NoError(t, books.Resizes.Shrink(key, size))
					keys = append(keys, books.Rekey(key))
				default:
					_, _, _ = ws.Request(books.Budgets.Of(block), &request.Request{Size: size - block.Size, Resizes: key, InPlace: true})
				}
			},
			"end an owner": func(t *rapid.T) {
				owner := ledger.Owner(rapid.IntRange(1, 2).Draw(t, "owner"))
				ws.EndOwner(owner, "", nil, false)
				ws.EndSome(now)
				require.Zero(t, uses[owner])
			},
			"wait": func(*rapid.T) { now = now.Add(400 * time.Millisecond) },
			"": func(t *rapid.T) {
				settle()
				for _, c := range callers {
					require.Equal(t, c.waiter.Parked(), c.answers == 0)
					require.LessOrEqual(t, c.answers, 1)
				}
			},
		})

		// Once all is given back, every waiter has been served.
		for _, id := range pins {
			books.Unpin(id)
		}
		for settle(); len(keys) > 0; settle() {
			books.Drop(keys[0])
			keys = keys[1:]
		}
		require.Zero(t, queue.Len())
		for _, a := range slices.Backward(budgets[1:]) {
			require.True(t, a.IsEmpty())
			books.Budgets.Close(a)
			books.Budgets.Forget(a)
		}
		_, open := queue.IsOpen(limit)
		require.True(t, open)
		require.True(t, books.IsEmpty())
		require.Equal(t, limit, source.room)
		require.Zero(t, uses[1]|uses[2])
	})
}
