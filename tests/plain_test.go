package tests

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// These packages are plain state machines, so that tests can run them through any order of events.
var plainPackages = []string{"core", "internal/admission", "internal/ledger", "internal/lending", "internal/line", "internal/slots", "internal/treap"}

var (
	impureImport = regexp.MustCompile(`^"(sync|os|syscall|runtime|math/rand)|protoactor|x/sys|internal/(mailbox|fault|owners|shell)`)
	clockCall    = regexp.MustCompile(`^(time\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|NewTicker|Tick)|context\.(With.*|AfterFunc))$`)
)

// impurities lists what a plain state machine must not have.
func impurities(file *ast.File) (found []string) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.GoStmt:
			found = append(found, "a goroutine")
		case *ast.ChanType, *ast.SelectStmt:
			found = append(found, "a channel")
		case *ast.ImportSpec:
			if impureImport.MatchString(node.Path.Value) {
				found = append(found, node.Path.Value)
			}
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && clockCall.MatchString(pkg.Name+"."+node.Sel.Name) {
				found = append(found, pkg.Name+"."+node.Sel.Name)
			}
		}
		return true
	})
	return found
}

func TestPlainPackagesHaveNoGoroutineClockOrActor(t *testing.T) {
	sample, err := parser.ParseFile(token.NewFileSet(), "", `package p; import "sync"; func f() { go time.Now() }`, 0)
	require.NoError(t, err)
	require.Equal(t, []string{`"sync"`, "a goroutine", "time.Now"}, impurities(sample))

	for _, pkg := range plainPackages {
		paths, err := filepath.Glob(filepath.Join("..", pkg, "*.go"))
		require.NoError(t, err)
		require.NotEmpty(t, paths, pkg)
		for _, path := range paths {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			require.NoError(t, err)
			if !strings.HasSuffix(path, "_test.go") {
				require.Empty(t, impurities(file), path)
			}
		}
	}
}
