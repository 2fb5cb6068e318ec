package lender

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// The most bytes in one Read or Write, which pass through the Go heap: from this node, and from another.
const maxTransfer, maxFarTransfer = 64 << 20, 4 << 20

// A job carries out a Read, Write or Copy message. Each issuer involved pins its block and queues the job on it in a
// turn. Then the bytes move on a goroutine of the job's own, and more turns unpin and answer.
type job struct {
	step
	from     asker
	home     *Desk // answers
	src, dst side
	data     []byte // stands in for the side that has no desk
	absent   atomic.Int32
}

type side struct {
	desk         *Desk
	handle       *messages.Handle
	offset, size int64
	pin          Pin
	err          error
}

// crossCopies makes a copy between two actors join both their queues at one instant. Otherwise two opposite copies
// could each be first on one block, and wait for ever for the other. It guards no state.
var crossCopies sync.Mutex

func (d *Desk) newJob(sender *actor.PID, id uint64, desks int32) *job {
	j := &job{step: step{done: make(chan struct{})}, from: asker{pid: sender, id: id}, home: d}
	j.absent.Store(desks)
	return j
}

func (d *Desk) receiveRead(c *Call, m *messages.Read) {
	j := d.newJob(c.sender, m.GetId(), 1)
	j.src = side{desk: d, handle: m.GetHandle(), offset: m.GetOffset(), size: m.GetSize()}
	c.payload = j
	d.join(j)
}

func (d *Desk) receiveWrite(c *Call, m *messages.Write) {
	j := d.newJob(c.sender, m.GetId(), 1)
	j.data = m.GetData()
	j.dst = side{desk: d, handle: m.GetHandle(), offset: m.GetOffset(), size: int64(len(j.data))}
	c.payload = j
	d.join(j)
}

func (l *Lender) deliverCopy(m *messages.Copy, sender *actor.PID) {
	other := IssuerOf(m.GetSrc())
	if other == nil {
		other = l
	}
	j := l.desk.newJob(sender, m.GetId(), 1)
	j.src = side{desk: other.desk, handle: m.GetSrc(), size: m.GetSrc().GetSize()}
	j.dst = side{desk: l.desk, handle: m.GetDst(), size: j.src.size}
	if other != l {
		j.absent.Add(1)
		crossCopies.Lock()
		defer crossCopies.Unlock()
		other.box.Post(j, nil)
	}
	l.box.Post(j, nil)
}

// join pins this actor's sides of a job.
func (d *Desk) join(j *job) {
	var err error
	if j.src.desk == d {
		err = d.pinSide(j, &j.src, ToRead)
	}
	if j.dst.desk == d && err == nil {
		err = d.pinSide(j, &j.dst, ToWrite)
	}
	j.arrive(d, err)
}

func (d *Desk) pinSide(j *job, s *side, access Access) error {
	ref, err := d.resolve(s.handle)
	if err != nil {
		return err
	}
	if ref, err = ref.Narrow(s.offset, s.size); err != nil || ref.size == 0 {
		return err
	}
	most := maxTransfer
	if j.from.pid != nil && !IsLocal(d.lender.config.System, j.from.pid) {
		most = maxFarTransfer
	}
	if isCopy := j.src.desk != nil && j.dst.desk != nil; !isCopy && ref.size > most {
		return fmt.Errorf("%w: %v: %d bytes in one message, and the most is %d", core.ErrTooLarge, d.lender.Place(), ref.size, most)
	}
	if s.pin, err = d.open(ref.key, access); err != nil {
		return err
	}
	s.pin.Region = s.pin.Slice(ref.offset, ref.size)
	if s.pin.after == &j.step {
		s.pin.after = nil // both sides are on one block
	}
	d.tails[s.pin.block] = &j.step
	return nil
}

// arrive records how an actor's turn for the job went. The last to arrive starts it.
func (j *job) arrive(d *Desk, err error) {
	if j.src.desk == d {
		j.src.err = err
	} else {
		j.dst.err = err
	}
	if j.absent.Add(-1) > 0 {
		return
	}
	if err != nil && j.src.pin.block == 0 && j.dst.pin.block == 0 && j.home == d {
		d.conclude(&j.from, errors.Join(j.src.err, j.dst.err))
		return
	}
	fault.Go(j.home.lender.Place(), j.move, j.finish)
}

func (j *job) move() error {
	ctx := context.Background()
	// Even a job that has failed keeps its place, so that those behind it stay in order.
	j.spoiled = errors.Join(j.src.pin.Wait(ctx), j.dst.pin.Wait(ctx))
	j.src.pin.after, j.dst.pin.after = nil, nil
	switch err := errors.Join(j.src.err, j.dst.err, j.spoiled); {
	case err != nil || j.src.pin.block == 0 && j.dst.pin.block == 0:
		return err
	case j.src.desk == nil:
		return transfer.Write(ctx, j.dst.pin.Region, j.data)
	case j.dst.desk == nil:
		j.data = make([]byte, j.src.size)
		return transfer.Read(ctx, j.data, j.src.pin.Region)
	default:
		return transfer.Copy(ctx, j.dst.pin.Region, j.src.pin.Region)
	}
}

func (j *job) finish(err error) {
	leave := func(s *side) {
		if s.pin.block != 0 {
			s.desk.leave(s.pin.block, &j.step)
		}
	}
	if other := j.src.desk; other != nil && other != j.home {
		other.Post(func() { leave(&j.src) })
	}
	j.home.Post(func() {
		if leave(&j.dst); j.src.desk == j.home {
			leave(&j.src)
		}
		if err == nil && j.dst.desk == nil {
			j.home.reply(&j.from, &messages.Data{Id: j.from.id, Data: j.data})
		} else {
			j.home.conclude(&j.from, err)
		}
	})
	close(j.done)
}
