package clients

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// This file is the client's process. It prints its address, then a line "ok" for each check of its mark, and any other line for a fault.

const clientVariable = "ALLOT_TEST_CLIENT"

func TestClientProcess(t *testing.T) {
	var server string
	var mapped bool
	var mark byte
	if _, err := fmt.Sscan(os.Getenv(clientVariable), &server, &mapped, &mark); err != nil {
		t.Skip("another test runs this in a process of its own")
	}
	system := QuietSystem()
	Must(node.Start(system, node.Config{})).In(t)
	fmt.Println(system.Address())
	go func() {
		for {
			useOneConnection(system, actor.NewPID(server, servedName), mapped, mark)
		}
	}()
	Must(io.Copy(io.Discard, os.Stdin)).In(t) // so that it never outlives the test
	os.Exit(1)
}

func useOneConnection(system *actor.ActorSystem, server *actor.PID, mapped bool, mark byte) {
	opts := []actors.ConnectOption{actors.WithTimeout(2 * time.Second)}
	if mapped {
		opts = append(opts, actors.WithMapping())
	}
	dev, err := actors.Connect(Background, system, server, opts...)
	if err != nil {
		time.Sleep(10 * time.Millisecond)
		return
	}
	defer dev.Close(Background)
	owner := system.Root.Spawn(actor.PropsFromFunc(func(actor.Context) {}))
	defer system.Root.Stop(owner)
	for err == nil {
		var opts []actors.AllocOption
		if rand.N(2) == 0 {
			opts = append(opts, actors.OwnedBy(owner))
		}
		err = holdOneBuffer(dev, mapped && rand.N(4) > 0, mark, opts)
	}
}

// holdOneBuffer writes and checks a mark again and again, through a slice or by calls. An error means that the link is lost.
func holdOneBuffer(dev *actors.Device, inPlace bool, mark byte, opts []actors.AllocOption) error {
	b, err := dev.Alloc(context.Background(), (1+rand.N(4))*piece, opts...)
	if err != nil {
		return err
	}
	own, seen := bytes.Repeat([]byte{mark}, b.Size()), make([]byte, b.Size())
	var slice []byte
	if inPlace {
		if slice, err = b.Bytes(); err != nil {
			return err
		}
	}
	for range 1 + rand.N(40) {
		if inPlace {
			copy(slice, own)
		} else if _, err := b.WriteAt(own, 0); err != nil {
			return err
		}
		time.Sleep(time.Millisecond) // most pauses begin here
		if inPlace {
			copy(seen, slice)
			copy(slice, own)
		} else if _, err := b.ReadAt(seen, 0); err != nil {
			return err
		}
		marked, zeros := bytes.Count(seen, []byte{mark}), bytes.Count(seen, []byte{0})
		if marked == len(seen) {
			fmt.Println("ok")
			continue
		}
		if _, err := b.Bytes(); inPlace && err != nil && marked+zeros == len(seen) {
			return err // it has unmapped, so the zeros are its own
		}
		fmt.Printf("client %d has %d zeros and %d bytes of another holder in its %d\n", mark, zeros, len(seen)-marked-zeros, len(seen))
	}
	return b.Free()
}
