package admission

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

// A model drives a Queue as an actor does, over a source that rounds sizes up to a page and so refuses some that fit by bytes.
type model struct {
	*rapid.T
	queue             *Queue
	root              Budget
	limit, page, used int64
	returned          uint64
	now, deadline     time.Time
	waiting           []*Entry // in the order of their arrival
	held              []heldBlock
}

type heldBlock struct {
	size int64
	mark Mark
}

func (m *model) pages(size int64) int64 { return (size + m.page - 1) / m.page * m.page }
func (m *model) fits(size int64) bool   { return m.used+m.pages(size) <= m.limit }
func (m *model) supply() Supply {
	return Supply{Free: m.limit - m.used, InUse: m.used, Returned: m.returned}
}

func (m *model) grant(r Request, e *Entry) {
	for _, older := range m.waiting {
		if older == e {
			break
		}
		require.NotEqual(m, r, older.Request, "it passed an equal request")
	}
	m.used += m.pages(r.Size)
	m.held = append(m.held, heldBlock{r.Size, m.queue.Charge(&m.root, Lent{Size: r.Size}, e)})
}

func (m *model) ask(r Request) {
	r.Extent = r.Size
	m.queue.Observe(m.supply())
	if m.queue.MayAttempt(r) && m.fits(r.Size) {
		m.grant(r, nil)
		return
	}
	e := &Entry{Request: r, Since: m.now}
	m.queue.Add(e)
	m.waiting = append(m.waiting, e)
}

func (m *model) remove(e *Entry) {
	m.queue.Remove(e, m.now)
	m.waiting = slices.DeleteFunc(m.waiting, func(other *Entry) bool { return other == e })
}

func (m *model) free(i int) {
	block := m.held[i]
	m.held = slices.Delete(m.held, i, i+1)
	m.used -= m.pages(block.size)
	m.returned++
	m.queue.Credit(&m.root, Lent{Size: block.size}, block.mark)
}

func (m *model) settle() {
	for attempts := 0; ; attempts++ {
		require.Less(m, attempts, 1000, "it spins")
		switch e, _ := m.queue.Next(m.supply(), m.now); {
		case e == nil:
			m.deadline = m.queue.DoChores(m.now, func(*Budget) {})
			require.NoError(m, m.queue.Check())
			return
		case m.fits(e.Size):
			m.grant(e.Request, e)
			m.remove(e)
		default:
			m.queue.Failed(e, AwaitsFree, m.supply(), m.now)
		}
	}
}

// runOut goes from deadline to deadline with no other event, until there is none. Then nobody who fits may be waiting.
func (m *model) runOut() {
	for steps := 0; !m.deadline.IsZero(); steps++ {
		require.Less(m, steps, 1000, "the timer never stops")
		m.now = m.deadline
		m.settle()
	}
	for _, e := range m.waiting {
		require.False(m, m.fits(e.Size), "%d bytes fit, and wait for ever", e.Size)
	}
}

func TestWhoeverFitsIsServedAndEqualsKeepTheirOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{T: t, limit: 256, page: rapid.SampledFrom([]int64{1, 16}).Draw(t, "page"), now: time.Unix(1, 0)}
		m.queue = NewQueue(&m.root, Config{Limit: m.limit})
		ask := func(t *rapid.T) {
			m.ask(Request{
				Budget: &m.root, Size: rapid.SampledFrom([]int64{1, 3, 17, 60, 100, 130, 250}).Draw(t, "size"), Priority: rapid.IntRange(0, 1).Draw(t, "priority"),
				Passive: rapid.IntRange(0, 9).Draw(t, "passive") == 9,
			})
		}
		t.Repeat(map[string]func(*rapid.T){
			"ask": ask, "ask again": ask,
			"free": func(t *rapid.T) {
				if len(m.held) > 0 {
					m.free(rapid.IntRange(0, len(m.held)-1).Draw(t, "block"))
				}
			},
			"give up": func(t *rapid.T) {
				if len(m.waiting) > 0 {
					m.remove(m.waiting[rapid.IntRange(0, len(m.waiting)-1).Draw(t, "waiter")])
				}
			},
			"wait": func(t *rapid.T) {
				m.now = m.now.Add(time.Duration(rapid.IntRange(1, 300).Draw(t, "ms")) * time.Millisecond)
			},
			"run out": func(*rapid.T) { m.runOut() },
			"": func(*rapid.T) {
				m.settle()
			},
		})
		for len(m.held) > 0 {
			m.free(0)
			m.settle()
			m.runOut()
		}
		require.Empty(t, m.waiting)
	})
}
