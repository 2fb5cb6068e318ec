package pool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/allot/allot/actors"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// Plain waiters stand in a line of their own until another kind of call comes. Nobody may be able to tell.
func TestAnExhaustedPoolServesInOrderWhateverComesBetween(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		steps := rapid.SliceOfN(rapid.SampledFrom([]string{"plain", "plain", "tagged", "free", "free", "cancel", "stats"}), 1, 40).Draw(r, "steps")
		OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
			type waiter struct {
				cancel  func()
				granted chan actors.Buffer
			}
			p := SpawnPool(t, dev, pool.Config{Size: 64, Keep: 1})
			held := Request(t, p)
			var waiting []waiter
			pass := func() {
				Free(t, held)
				synctest.Wait()
				require.Len(t, waiting[0].granted, 1)
				waiting[0].cancel()
				held, waiting = <-waiting[0].granted, waiting[1:]
			}
			for _, step := range steps {
				switch {
				case step == "plain" || step == "tagged":
					opts := map[string][]actors.AllocOption{"tagged": {actors.Tagged("x")}}[step]
					ctx, cancel := context.WithCancel(Background)
					w := waiter{cancel, make(chan actors.Buffer, 1)}
					waiting = append(waiting, w)
					go func() {
						if b, err := p.Request(ctx, opts...); err == nil {
							w.granted <- b
						} else {
							assert.ErrorIs(t, err, context.Canceled)
						}
					}()
				case step == "stats":
					require.Equal(t, len(waiting), poolStats(t, p).Waiters)
				case len(waiting) == 0:
				case step == "free":
					pass()
				default:
					waiting[0].cancel()
					waiting = waiting[1:]
				}
				Pass(time.Millisecond)
			}
			for len(waiting) > 0 {
				pass()
			}
			Free(t, held)
		})
	})
}

func TestWaitersKeepTheirOrderPastTheLongestLine(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		const waiters = 2100
		p, served := SpawnPool(t, dev, pool.Config{Size: 64, Keep: 1}), make(chan int, waiters)
		held := Request(t, p)
		for i := range waiters {
			go func() {
				b := Must(p.Request(Background)).In(t)
				served <- i
				Free(t, b)
			}()
			synctest.Wait()
		}
		Free(t, held)
		for want := range waiters {
			require.Equal(t, want, <-served)
		}
	})
}
