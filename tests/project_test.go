package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

const module = "github.com/allot/allot/"

// The top-level folders. Imports point down this list, never up.
var layers = []string{"tests", "examples", "pool", "actors", "internal", "messages", "devices", "core"}

// The same for the packages in internal, by floor. A package imports only those on lower floors.
var floors = []string{
	"wire", "shell", "blockio timers", "backend lending", "handle owners", "checks entries lease request", "ledger process",
	"account admission mailbox transfer", "callstack fault line sharedfile slots trace treap",
}

func TestInternalPackagesImportOnlyDownwards(t *testing.T) {
	floorOf := func(name string) int {
		floor := slices.IndexFunc(floors, func(names string) bool { return slices.Contains(strings.Fields(names), name) })
		require.GreaterOrEqual(t, floor, 0, "internal/%s is on no floor", name)
		return floor
	}
	for pkg, imports := range goList(t, `{{join .Imports " "}}`) {
		name, isInternal := strings.CutPrefix(pkg, "internal/")
		for _, imported := range imports {
			if lower, ours := strings.CutPrefix(imported, module+"internal/"); isInternal && ours {
				require.Greater(t, floorOf(lower), floorOf(name), "%s imports %s", pkg, imported)
			}
		}
	}
}

func goList(t *testing.T, format string) map[string][]string {
	lists := map[string][]string{}
	for line := range strings.Lines(string(Must(platform.Go(t, "list", "-f", "{{.ImportPath}} "+format, module+"...").Output()).In(t))) {
		fields := strings.Fields(line)
		lists[strings.TrimPrefix(fields[0], module)] = fields[1:]
	}
	require.Contains(t, lists, "core")
	return lists
}

func TestImportsFollowTheLayout(t *testing.T) {
	layerOf := func(pkg string) int {
		folder, _, _ := strings.Cut(pkg, "/")
		require.Contains(t, layers, folder)
		return slices.Index(layers, folder)
	}
	banned := map[string]string{
		"core":    `^(sync|time|os|syscall|runtime|context)|\.`,
		"devices": `protoactor`,
		"actors":  `^syscall|x/sys`,
		"pool":    `^sync$`,
	}
	for pkg, imports := range goList(t, `{{join .Imports " "}}`) {
		for _, imported := range imports {
			if ours, ok := strings.CutPrefix(imported, module); ok {
				require.GreaterOrEqual(t, layerOf(ours), layerOf(pkg), "%s imports %s", pkg, ours)
			} else if pattern := banned[layers[layerOf(pkg)]]; pattern != "" {
				require.NotRegexp(t, pattern, imported, pkg)
			}
		}
	}
}

func TestHeavyDependenciesAreLinkedOnlyOnRequest(t *testing.T) {
	for pkg, deps := range goList(t, `{{join .Deps " "}}`) {
		if strings.HasPrefix(pkg, "examples/") {
			continue
		}
		require.Equal(t, pkg == "devices/cuda", slices.Contains(deps, "github.com/ebitengine/purego"), pkg)
		require.Equal(t, pkg == "actors/node", slices.Contains(deps, "google.golang.org/grpc"), pkg)
		require.False(t, slices.ContainsFunc(deps, func(dep string) bool { return strings.Contains(dep, "apache/arrow") }), pkg)
	}
}
