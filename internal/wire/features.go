package wire

import "github.com/allot/allot/messages"

// What a device of this release knows beyond the first release's protocol. Attached lists them.
const (
	FeatureAllocAll   = "AllocAll"
	FeatureGetWaiting = "GetWaiting"
	FeaturePriority   = "priority"
	FeaturePassive    = "passive"
)

var features = []string{FeatureAllocAll, FeatureGetWaiting, FeaturePriority, FeaturePassive}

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
