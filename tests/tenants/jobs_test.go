package tenants

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// This file has the jobs of the tenants' property test. A job is a function of its seed, so one that fails can be run again alone.

type jobStyle uint8

const (
	steadyJob   jobStyle = iota // equal buffers, each request with the same options
	declaredJob                 // equal buffers, with those options as the claim's defaults
	poolJob
	queueJob
	spoolJob
	streamJob
	resizeJob
	mixedJob // any size and option at each step, so its waste cannot be forecast
	jobStyles
)

func (s jobStyle) String() string {
	return [...]string{"steady", "declared", "pool", "queue", "spool", "stream", "resize", "mixed"}[s]
}

// isForeseeable reports whether the waste of such a job is declared or steady.
func (s jobStyle) isForeseeable() bool { return s < resizeJob }

type tenantJob struct {
	style       jobStyle
	seed        uint64
	share       int // 0 is the device
	size, count int // its claim's most is their product
	starts      time.Duration
	// cutShort is when its context or its owner ends, or 0.
	cutShort time.Duration
	byOwner  bool
}

func (j tenantJob) most() int64 { return int64(j.size * j.count) }

// A jobRun is one run of a job in its claim.
type jobRun struct {
	tenantJob
	ctx    context.Context
	claim  *actors.Device
	random *rand.Rand
	// step surrounds each call that may take memory.
	step func(take func() error) error
	held []actors.Buffer
}

// between draws a size of which each power of two is as likely.
func between(random *rand.Rand, least, most int) int {
	return min(int(float64(least)*math.Pow(float64(most+1)/float64(least), random.Float64())), most)
}

func wastefulOption(random *rand.Rand, size int) actors.AllocOption {
	switch random.IntN(4) {
	case 0:
		return actors.AlignedTo(1 << (6 + random.IntN(11)))
	case 1:
		return actors.Growable(size * (1 + random.IntN(4)))
	}
	return actors.AllocOption{}
}

// run opens the job's claim in share, works, and closes it.
func (r *jobRun) run(share *actors.Device, defaults ...actors.AllocOption) (err error) {
	r.random = rand.New(rand.NewPCG(r.seed, 0))
	option := wastefulOption(r.random, r.size)
	defaults = append(defaults, actors.Uninitialized()) // so that the test's time goes into decisions
	if r.style == declaredJob {
		defaults, option = append(defaults, option), actors.AllocOption{}
	}
	if r.claim, err = share.Claim(r.most(), defaults...); err != nil {
		return err
	}
	defer func() {
		for _, b := range r.held {
			_ = b.Free() // its owner may have ended
		}
		err = cmp.Or(r.claim.Close(Background), err)
	}()
	switch r.style {
	case poolJob:
		return r.usePool()
	case queueJob:
		return r.useQueue()
	case spoolJob:
		return r.useSpool()
	case streamJob:
		return r.useStream()
	case resizeJob:
		return r.resize()
	case mixedJob:
		return r.mix()
	default:
		return r.repeat(func() error { return r.keep(r.claim.Alloc(r.ctx, r.size, option)) })
	}
}

func (r *jobRun) keep(b actors.Buffer, err error) error {
	if err == nil {
		r.held = append(r.held, b)
	}
	return err
}

func (r *jobRun) repeat(take func() error) error {
	for range r.count {
		if err := r.step(take); err != nil {
			return err
		}
		time.Sleep(time.Duration(r.random.IntN(5000)) * time.Microsecond)
	}
	return nil
}

func (r *jobRun) usePool() error {
	p, err := pool.Spawn(r.ctx, r.claim, pool.Config{Size: r.size, Keep: 1, Max: r.count})
	if err != nil {
		return err
	}
	return r.repeat(func() error { return r.keep(p.Request(r.ctx)) })
}

func (r *jobRun) useQueue() error {
	q, err := pool.SpawnQueue(r.ctx, r.claim, pool.QueueConfig{Size: r.size, Keep: 1, Max: r.count})
	if err != nil {
		return err
	}
	var packets []pool.Packet
	defer func() {
		for _, packet := range packets {
			_ = packet.Release() // its owner may have ended
		}
	}()
	return r.repeat(func() error {
		packet, err := q.Reserve(r.ctx, r.size)
		packets = append(packets, packet)
		return err
	})
}

var spooled = make([]byte, mostSpooled)

const mostSpooled = 64 * KiB

func (r *jobRun) useSpool() error {
	spool := bufferio.NewSpool(r.ctx, r.claim)
	defer spool.Close()
	return r.repeat(func() error { return ErrorOf(spool.Write(spooled[:r.size])) })
}

// useStream frees every other buffer while queued work may still use it.
func (r *jobRun) useStream() error {
	s, err := r.claim.NewStream()
	if err != nil {
		return err
	}
	return r.repeat(func() error {
		b, err := r.claim.Alloc(r.ctx, r.size, actors.OnStream(s))
		if err != nil {
			return err
		}
		if err := s.Run(Nothing, b); err != nil || r.random.IntN(2) == 0 {
			return cmp.Or(err, b.Free())
		}
		return r.keep(b, nil)
	})
}

// resize grows one buffer to the claim's most, and checks its first byte on the way.
func (r *jobRun) resize() error {
	var option actors.AllocOption
	if r.random.IntN(2) == 0 {
		option = actors.Growable(int(r.most()))
	}
	mark := []byte{byte(r.seed) | 1}
	return r.repeat(func() error {
		if len(r.held) == 0 {
			if err := r.keep(r.claim.Alloc(r.ctx, r.size, option)); err != nil {
				return err
			}
			return ErrorOf(r.held[0].WriteAt(mark, 0))
		}
		grown, err := r.held[0].Resize(r.ctx, r.held[0].Size()+r.size)
		if err != nil {
			return err
		}
		r.held[0] = grown
		first := make([]byte, 1)
		if _, err := grown.ReadAt(first, 0); err != nil || first[0] == mark[0] {
			return err
		}
		panic(fmt.Sprintf("a Resize lost the first byte, in %+v", r.tenantJob))
	})
}

func (r *jobRun) mix() error {
	left := int(r.most())
	return r.repeat(func() error {
		if left == 0 || len(r.held) > 0 && r.random.IntN(4) == 0 {
			i, last := r.random.IntN(len(r.held)), len(r.held)-1
			b := r.held[i]
			r.held[i], r.held, left = r.held[last], r.held[:last], left+b.Size()
			return b.Free()
		}
		size := between(r.random, 1, left)
		left -= size
		return r.keep(r.claim.Alloc(r.ctx, size, wastefulOption(r.random, size)))
	})
}
