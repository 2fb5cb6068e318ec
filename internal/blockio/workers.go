package blockio

import (
	"sync"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/line"
)

// This file bounds the goroutines that an actor starts for messages, and shares them fairly among the senders.
//
// Each sender has its own backlog, of which at most 8 tasks run at once, and the backlogs take turns for 128 goroutines in
// all. For example, a sender that has queued a million Reads uses 8 goroutines, and another sender's one Read starts at
// once.

const mostInAll, mostForOne = 128, 8

// Party is the sender that a task is done for. Tasks with no sender share the zero Party.
type Party struct{ Address, ID string }

type backlog struct {
	party   Party
	tasks   []task
	running int
	inTurn  line.Entry[*backlog] // while it has a task that may start
}

type task struct {
	place core.Place
	work  func() error
	done  func(error)
}

// Workers starts tasks. The zero Workers is ready, and holds no goroutine while it is idle.
type Workers struct {
	mu       sync.Mutex // guards no allocator state
	backlogs map[Party]*backlog
	turns    line.Line[*backlog]
	running  int
}

// Go is fault.Go, now or once a goroutine is free. It does not wait.
func (p *Workers) Go(party Party, place core.Place, work func() error, done func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.backlogs == nil {
		p.backlogs = map[Party]*backlog{}
	}
	if p.backlogs[party] == nil {
		p.backlogs[party] = &backlog{party: party}
	}
	b := p.backlogs[party]
	b.tasks = append(b.tasks, task{place, work, done})
	p.review(b)
	p.startSome()
}

func (p *Workers) review(b *backlog) {
	switch {
	case len(b.tasks) == 0 && b.running == 0:
		delete(p.backlogs, b.party)
	case len(b.tasks) > 0 && b.running < mostForOne && b.inTurn.Line() == nil:
		p.turns.Join(&b.inTurn, b)
	}
}

func (p *Workers) startSome() {
	for p.running < mostInAll && p.turns.Len() > 0 {
		b := p.turns.Oldest().Value
		b.inTurn.Leave()
		next := b.tasks[0]
		b.tasks[0], b.tasks = task{}, b.tasks[1:]
		b.running++
		p.running++
		p.review(b)
		fault.Go(next.place, next.work, func(err error) {
			next.done(err)
			p.ended(b)
		})
	}
}

func (p *Workers) ended(b *backlog) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b.running--
	p.running--
	p.review(b)
	p.startSome()
}
