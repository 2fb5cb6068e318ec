package tests

import (
	"context"
	"slices"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/owners"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

var fuzzedRequests = []proto.Message{
	&messages.Alloc{Size: 100, Wait: Forever, Zeroed: true}, &messages.Request{Wait: Forever, Tag: "x"}, &messages.Free{},
	&messages.Write{Offset: 1, Data: []byte("abc")}, &messages.Read{Size: 9}, &messages.Copy{}, &messages.Retain{},
	&messages.Give{Owner: actor.NewPID("nonhost", "gone")}, &messages.Check{}, &messages.GetStats{}, &messages.GetLive{Start: 1},
	&messages.Flush{}, &messages.ResetPeak{}, &messages.Attach{}, &messages.Renew{}, &messages.Detach{}, &messages.Close{},
	&messages.Alloc{Size: 2 * MiB, Lazy: true, Alignment: 64}, &messages.Cancel{Id: 1},
	&messages.AllocAll{Sizes: []int64{1, 0, MiB}, Wait: Forever, Priority: 1}, &messages.RequestAll{Count: 2, Wait: Forever},
	&messages.Alloc{Size: 9, Growable: MiB, IfSpare: true}, &messages.Resize{Size: 3 * MiB, Wait: Forever}, &messages.GetWaiting{},
	&messages.Share{Min: 100, Max: 2 * MiB}, &messages.Claim{Most: MiB, Tag: "job"}, &messages.SetLimit{Bytes: 2 * MiB, Wait: Forever},
	&messages.OnPressure{}, &messages.Reclaimed{Id: 1}, &messages.StopPressure{}, &messages.FreeOwnedBy{Owner: actor.NewPID("nonhost", "gone")},
	&messages.Reserve{Wait: Forever}, &messages.Commit{Size: 5}, &messages.Next{Wait: Forever}, &messages.MarkRead{}, &messages.Locate{Pin: true},
	&messages.Unpin{Pin: 1},
}

// FuzzMessages reads a script of (kind, target and handle, length, protobuf bytes). Whatever it says, each request must
// get one answer, and nothing may be lost.
func FuzzMessages(f *testing.F) {
	var everything []byte
	for kind, m := range fuzzedRequests {
		body := Must(proto.Marshal(m)).In(f)
		step := append([]byte{byte(kind), byte(kind), byte(len(body))}, body...)
		everything = append(everything, step...)
		f.Add(slices.Concat(step, []byte{byte(kind), 0}, step[2:], []byte{byte(kind), 24}, step[2:])) // also to the device and the queue
	}
	f.Add(everything)
	f.Fuzz(func(t *testing.T, script []byte) {
		for _, d := range []devices.Device{devices.Sim(4 * MiB), OnFile.Open(t)} {
			s := newScripted(t, d, len(script))
			s.play(script)
			s.finish()
		}
	})
}

// scripted is a device with an actor of each kind on it, and the requests that they have yet to answer.
type scripted struct {
	t       *testing.T
	dev     *actors.Device
	queue   *pool.Queue // nil on Sim
	doors   []actor.Process
	handles []*messages.Handle
	self    *actor.PID
	answers inbox
	open    map[uint64]bool
}

func newScripted(t *testing.T, d devices.Device, steps int) *scripted {
	dev := Must(actors.SpawnDevice(SharedSystem(), d, actors.WithLimit(4*MiB))).In(t)
	p := SpawnPool(t, dev, pool.Config{Size: 50, Keep: 1, Max: 2})
	share, claim := Must(dev.Share(actors.ShareConfig{Max: 3 * MiB})).In(t), Must(dev.Claim(MiB)).In(t)
	s := &scripted{t: t, dev: dev, answers: make(inbox, steps+1000), open: map[uint64]bool{}}
	s.handles = []*messages.Handle{Alloc(t, dev, 50).Handle(), Request(t, p).Handle(), Must(dev.Lazy(MiB, actors.Zeroed())).In(t).Handle(), Alloc(t, claim, 9).Handle()}
	pids := []*actor.PID{dev.PID(), p.PID(), share.PID(), claim.PID()}
	if queue, err := pool.SpawnQueue(Background, dev, pool.QueueConfig{Size: 50, Keep: 2}); err == nil {
		s.queue, pids = queue, append(pids, queue.PID())
		probe := NewProbe(dev.System())

		s.handles = append(s.handles, Ask[*messages.Allocated](t, probe, queue.PID(), &messages.Reserve{}).Handle)
		probe.Stop(t)
	}
	registry := dev.System().ProcessRegistry
	for _, pid := range pids {
		door, _ := registry.Get(pid)
		s.doors = append(s.doors, door)
	}
	s.self, _ = registry.Add(&s.answers, owners.UniqueName(dev.System(), "fuzzer"))
	t.Cleanup(func() { registry.Remove(s.self) })
	return s
}

func (s *scripted) play(script []byte) {
	for id := uint64(1); len(script) >= 3 && id < 100; id++ {
		kind, choice, body := int(script[0]), int(script[1]), script[3:][:min(int(script[2]), len(script)-3)]
		script = script[3+len(body):]
		m := fuzzedRequests[kind%len(fuzzedRequests)].ProtoReflect().New()
		_ = proto.Unmarshal(body, m.Interface()) // what was read before an error will do
		fields := m.Descriptor().Fields()
		for i, name := range []protoreflect.Name{"handle", "dst", "src"} {
			if field := fields.ByName(name); field != nil && choice < 200 {
				h := proto.CloneOf(s.handles[(choice/len(s.doors)+i*kind/len(fuzzedRequests))%len(s.handles)])
				proto.Merge(h, m.Mutable(field).Message().Interface())
				m.Set(field, protoreflect.ValueOfMessage(h.ProtoReflect()))
			}
		}
		switch m.Interface().(type) {
		case *messages.Cancel: // it has no answer of its own
		case *messages.Reclaimed: // nor has this, unless it goes to the wrong kind of actor
			choice = 0
		default:
			m.Set(fields.ByName("id"), protoreflect.ValueOfUint64(id))
			s.open[id] = true
		}
		s.doors[choice%len(s.doors)].SendUserMessage(nil, &actor.MessageEnvelope{Message: m.Interface(), Sender: s.self})
	}
}

// finish closes the device, and gives back all that it has lent.
func (s *scripted) finish() {
	s.doors[0].SendUserMessage(nil, &messages.Close{})
	Stats(s.t, s.dev) // the script has had its turns
	s.giveBack(s.handles...)
	for len(s.open) > 0 {
		s.receive()
	}
	ctx, cancel := context.WithTimeout(Background, Patience)
	defer cancel()
	require.NoError(s.t, s.dev.Close(ctx))
	require.Zero(s.t, Stats(s.t, s.dev).Reserved)
	for len(s.answers) > 0 {
		require.IsType(s.t, &messages.Pressure{}, <-s.answers)
	}
}

func (s *scripted) giveBack(handles ...*messages.Handle) {
	for _, h := range handles {
		for _, door := range s.doors {
			door.SendUserMessage(nil, &messages.MarkRead{Handle: h})
			door.SendUserMessage(nil, &messages.Free{Handle: h})
		}
	}
	for s.queue != nil {
		packet, err := s.queue.TryNext()
		if err != nil {
			return
		}
		require.NoError(s.t, packet.MarkRead())
	}
}

func (s *scripted) receive() {
	a := Receive(s.t, s.answers)
	if _, isNotice := a.(*messages.Pressure); isNotice {
		return
	}
	require.True(s.t, s.open[a.GetId()], "a second answer: %T %v", a, a)
	delete(s.open, a.GetId())
	switch a := a.(type) {
	case *messages.Allocated:
		s.giveBack(a.Handle)
	case *messages.AllocatedAll:
		s.giveBack(a.Handles...)
	case *messages.Located:
		for _, door := range s.doors {
			door.SendUserMessage(nil, &messages.Unpin{Pin: a.Pin})
		}
	case *messages.Failed:
		require.NotContains(s.t, a.Text, ": panic: ")
	}
}
