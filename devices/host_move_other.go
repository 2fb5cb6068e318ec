//go:build !linux

package devices

import "github.com/allot/allot/core"

// Only Linux can move pages, so elsewhere there are no seams between mappings to keep track of.
type moves struct{}

func (*host) mend(core.Block)              {}
func (*host) unmap(whole core.Block) error { return releasePages(whole) }
