package owners

import (
	"strconv"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// UniqueName gives a name for a process, such as prefix$7, that it has not given before on this system. It advances the system's
// counter itself, because the method that does so is NextId in some versions of Proto.Actor and NextID in others.
func UniqueName(system *actor.ActorSystem, prefix string) string {
	number := atomic.AddUint64(&system.ProcessRegistry.SequenceID, 1)
	return prefix + "$" + strconv.FormatUint(number, 10)
}
