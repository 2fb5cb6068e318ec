package wire

import (
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/messages"
)

// Grants gives the handles in an answer, which its receiver must free.
func Grants(answer any) []*messages.Handle {
	switch m := answer.(type) {
	case *messages.Allocated:
		return []*messages.Handle{m.GetHandle()}
	case *messages.AllocatedAll:
		return m.GetHandles()
	}
	return nil
}

// Undo gives the messages that give back what an answer grants, for when nobody is there to take it.
func Undo(answer any) (undo []proto.Message) {
	if opened, ok := answer.(*messages.Opened); ok {
		return []proto.Message{&messages.Close{Budget: opened.GetBudget()}}
	}
	if located, ok := answer.(*messages.Located); ok && located.GetPin() != 0 {
		return []proto.Message{&messages.Unpin{Pin: located.GetPin()}}
	}
	for _, h := range Grants(answer) {
		undo = append(undo, &messages.Free{Handle: h})
	}
	return undo
}
