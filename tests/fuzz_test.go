package tests

import (
	"context"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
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
}

// FuzzMessages reads a script of (kind, target and handle, length, protobuf bytes). Whatever it says, each request must
// get one answer, and nothing may be lost.
func FuzzMessages(f *testing.F) {
	var everything []byte
	for kind, m := range fuzzedRequests {
		body := Must(proto.Marshal(m)).In(f)
		step := append([]byte{byte(kind), byte(kind), byte(len(body))}, body...)
		everything = append(everything, step...)
		f.Add(step)
	}
	f.Add(everything)
	f.Fuzz(func(t *testing.T, script []byte) {
		system := SharedSystem()
		dev := Must(actors.SpawnDevice(system, devices.Sim(4*MiB))).In(t)
		p := SpawnPool(t, dev, pool.Config{Size: 50, Keep: 1, Max: 2})
		handles := []*messages.Handle{Alloc(t, dev, 50).Handle(), Request(t, p).Handle(), Must(dev.Lazy(MiB, actors.Zeroed())).In(t).Handle()}
		var doors []actor.Process
		for _, pid := range []*actor.PID{dev.PID(), p.PID()} {
			door, _ := system.ProcessRegistry.Get(pid)
			doors = append(doors, door)
		}
		answers, open := make(inbox, len(script)+1), map[uint64]bool{}
		self, _ := system.ProcessRegistry.Add(&answers, system.ProcessRegistry.NextId())
		defer system.ProcessRegistry.Remove(self)

		for id := uint64(1); len(script) >= 3 && id < 100; id++ {
			kind, choice, body := int(script[0]), int(script[1]), script[3:][:min(int(script[2]), len(script)-3)]
			script = script[3+len(body):]
			m := fuzzedRequests[kind%len(fuzzedRequests)].ProtoReflect().New()
			_ = proto.Unmarshal(body, m.Interface()) // what was read before an error will do
			fields := m.Descriptor().Fields()
			for i, name := range []protoreflect.Name{"handle", "dst", "src"} {
				if field := fields.ByName(name); field != nil && choice < 200 {
					h := proto.CloneOf(handles[(choice/2+i*kind/len(fuzzedRequests))%len(handles)])
					proto.Merge(h, m.Mutable(field).Message().Interface())
					m.Set(field, protoreflect.ValueOfMessage(h.ProtoReflect()))
				}
			}
			if _, cancel := m.Interface().(*messages.Cancel); !cancel {
				m.Set(fields.ByName("id"), protoreflect.ValueOfUint64(id))
				open[id] = true
			}
			doors[choice%2].SendUserMessage(nil, &actor.MessageEnvelope{Message: m.Interface(), Sender: self})
		}

		doors[0].SendUserMessage(nil, &messages.Close{})
		for {
			for _, h := range handles {
				for _, door := range doors {
					door.SendUserMessage(nil, &messages.Free{Handle: h})
				}
			}
			if handles = nil; len(open) == 0 {
				break
			}
			a := Receive(t, answers)
			require.True(t, open[a.GetId()], "a second answer: %T %v", a, a)
			delete(open, a.GetId())
			if grant, ok := a.(*messages.Allocated); ok {
				handles = append(handles, grant.Handle)
			} else if failed, ok := a.(*messages.Failed); ok {
				require.NotContains(t, failed.Text, ": panic: ")
			}
		}
		ctx, cancel := context.WithTimeout(Background, Patience)
		defer cancel()
		require.NoError(t, dev.Close(ctx))
		require.Zero(t, Stats(t, dev).Reserved)
		require.Empty(t, answers)
	})
}
