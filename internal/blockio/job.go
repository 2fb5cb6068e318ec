package blockio

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/transfer"
)

// Job is one read, write or copy. Each actor involved pins its block and queues the job on it, in a turn. Once the steps
// before it have ended, a worker moves the bytes, and more turns unpin and answer.
type Job struct {
	step     handle.Step
	home     *Blocks
	src, dst *Side  // nil where data stands in
	data     []byte // to write, or that was read
	done     func(data []byte, err error)
	party    Party
	heldErr  error
	awaited  atomic.Int32 // actors that have yet to Join, steps before it, and holds
}

// Side is the source or the destination of one job. Resolve runs in a turn of the actor that has Blocks.
type Side struct {
	Blocks  *Blocks
	Resolve func() (handle.Ref, error)

	pin handle.Pin
	err error // why that actor could not pin the side
}

// NewJob makes a job that copies src to dst. With no dst it reads, and with no src it writes data. The actor of each side
// must Join it. done is called in a turn of dst's actor, or else of src's.
func NewJob(party Party, dst, src *Side, data []byte, done func(read []byte, err error)) *Job {
	j := &Job{step: handle.Step{Done: make(chan struct{})}, home: cmp.Or(dst, src).Blocks, dst: dst, src: src, data: data, done: done, party: party}
	j.awaited.Store(1)
	if src != nil && src.Blocks != j.home {
		j.awaited.Add(1)
	}
	return j
}

func (s *Side) isOf(bs *Blocks) bool { return s != nil && s.Blocks == bs }

func (s *Side) isPinned() bool { return s != nil && s.pin.Block != 0 }

// Join pins this actor's sides of a job.
func (bs *Blocks) Join(j *Job) {
	var err error
	if j.src.isOf(bs) {
		err = bs.pinSide(j, j.src, handle.ToRead)
	}
	if j.dst.isOf(bs) && err == nil {
		err = bs.pinSide(j, j.dst, handle.ToWrite)
	}
	bs.Joined(j, err)
}

func (bs *Blocks) pinSide(j *Job, s *Side, access handle.Access) error {
	ref, err := s.Resolve()
	if err != nil || ref.Size() == 0 {
		return err
	}
	s.pin, err = bs.Open(ref, access)
	if err != nil {
		return err
	}
	release := func() { j.Release(nil) }
	for _, w := range s.pin.Queued {
		j.Hold()
		bs.Works.afterEnd(w, release)
	}
	switch before := s.pin.After; {
	case before == nil:
	case before == &j.step:
		s.pin.After = j.src.pin.After // both sides are on one block
	case before.Work != nil:
		j.Hold()
		bs.Works.afterEnd(before.Work, release)
	default:
		j.Hold()
		bs.behind[stepOnBlock{before, s.pin.Block}] = release
	}
	bs.setLast(s.pin.Block, &j.step)
	return nil
}

// Joined records how an actor's Join went; call it for one that crashed. The last actor starts the job.
func (bs *Blocks) Joined(j *Job, err error) {
	if j.src.isOf(bs) {
		j.src.err = err
	} else {
		j.dst.err = err
	}
	if j.awaited.Add(-1) > 0 {
		return
	}
	if err != nil && !j.src.isPinned() && !j.dst.isPinned() && j.home == bs {
		j.done(nil, j.refusal())
		return
	}
	j.start()
}

func (j *Job) start() { j.home.Workers.Go(j.party, j.home.books.Place, j.move, j.finish) }

// Hold keeps a job from starting until Release. Call it before the last Join.
func (j *Job) Hold() { j.awaited.Add(1) }

// Release undoes Hold. If err is set, the job moves no bytes: it waits for the steps before it, and then fails with err.
func (j *Job) Release(err error) {
	if err != nil {
		j.heldErr = err
	}
	if j.awaited.Add(-1) == 0 {
		j.start()
	}
}

func (j *Job) sides() []*Side {
	return slices.DeleteFunc([]*Side{j.src, j.dst}, func(s *Side) bool { return s == nil })
}

func (j *Job) refusal() (err error) {
	for _, s := range j.sides() {
		err = errors.Join(err, s.err)
	}
	return err
}

func (j *Job) move() error {
	ctx := context.Background()
	// Even a job that has failed keeps its place, so that those behind it stay in order.
	for _, s := range j.sides() {
		j.step.Err = errors.Join(j.step.Err, s.pin.Wait(ctx))
		s.pin.After = nil // or each job would keep all those before it
	}
	switch err := errors.Join(j.refusal(), j.step.Err, j.heldErr); {
	case err != nil || !j.src.isPinned() && !j.dst.isPinned():
		return err
	case j.src == nil:
		return transfer.Write(ctx, j.dst.pin.Region, j.data)
	case j.dst == nil:
		j.data = make([]byte, j.src.pin.Size)
		return transfer.Read(ctx, j.data, j.src.pin.Region)
	default:
		return transfer.Copy(ctx, j.dst.pin.Region, j.src.pin.Region)
	}
}

func (j *Job) finish(err error) {
	unpin := func(bs *Blocks) {
		for _, s := range j.sides() {
			if !s.isOf(bs) || !s.isPinned() {
				continue
			}
			if s.pin.StaysInUse(err) {
				bs.books.Ledger.Pin(s.pin.Block) // for good
			}
			bs.endStep(s.pin.Block, &j.step)
		}
	}
	if j.src != nil && j.src.Blocks != j.home {
		j.src.Blocks.post(func() { unpin(j.src.Blocks) })
	}
	j.home.post(func() {
		unpin(j.home)
		j.done(j.data, err)
	})
	close(j.step.Done)
}
