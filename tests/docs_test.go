package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// readPages gives the text of each page of the docs, by its path.
func readPages(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, path := range append(Must(filepath.Glob("../docs/*.md")).In(t), "../README.md", "../CHANGELOG.md") {
		pages[filepath.Clean(path)] = strings.ReplaceAll(string(Must(os.ReadFile(path)).In(t)), "\r\n", "\n")
	}
	return pages
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := readPages(t)
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(text, -1) {
			target, anchor := path, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			assert.NoError(t, ErrorOf(os.Stat(target)), "a link in %s", path)
			if anchor != "" {
				assert.Contains(t, anchorsOf(pages[target]), anchor, "a link from %s to %s", path, target)
			}
		}
	}
}

func TestNoHeadingStandsTwiceInTheDocsOfOnePage(t *testing.T) {
	for path, text := range readPages(t) {
		anchors := slices.Sorted(slices.Values(anchorsOf(text)))
		assert.Equal(t, anchors, slices.Compact(slices.Clone(anchors)), path)
	}
}

// anchorsOf gives the names that GitHub makes of a page's headings.
func anchorsOf(page string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

// serveOnce stands in for ListenAndServe. It prints the answer to one request, and ends the program.
const serveOnce = `package program

import ("fmt"; "io"; "net/http"; "net/http/httptest"; "os"; "strings")

func serveOnce(handler http.Handler) error {
	response, err := http.Post(httptest.NewServer(handler).URL, "text/plain", strings.NewReader("hello"))
	if err != nil {
		return err
	}
	answer, err := io.ReadAll(response.Body)
	if err == nil {
		fmt.Printf("curl -d hello localhost:8080 prints: %s\n", answer)
		os.Exit(0)
	}
	return err
}
`

// Linking takes most of the time, so the programs become packages of one binary, whose argument says which of them runs.
func TestProgramsInTheDocsRun(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	hasCgo := strings.TrimSpace(string(Must(platform.Go(t, "env", "CGO_ENABLED").Output()).In(t))) == "1"
	asPackage := strings.NewReplacer("package main", "package program", "func main()", "func Main()", "server.ListenAndServe()", "serveOnce(server.Handler)")

	programs := map[string]string{}
	var imports, cases string
	for path, text := range readPages(t) {
		for i, block := range regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindAllStringSubmatch(text, -1) {
			if strings.Contains(block[1], `import "C"`) && !hasCgo {
				t.Logf("without cgo, a program of %s is left out", path)
				continue
			}
			name := fmt.Sprint(strings.TrimSuffix(filepath.Base(path), ".md"), i)
			write(name+"/main.go", asPackage.Replace(block[1]))
			write(name+"/serve.go", serveOnce)
			imports += fmt.Sprintf("import p%d \"docs/%s\"\n", len(programs), name)
			cases += fmt.Sprintf("case %q: p%d.Main()\n", name, len(programs))
			programs[name] = block[1]
		}
	}
	require.Contains(t, programs, "README0")
	write("main.go", "package main\nimport \"os\"\n"+imports+"func main() { switch os.Args[1] {\n"+cases+"}}\n")
	write("go.mod", "module docs\ngo 1.26\n")
	for _, args := range [][]string{{"work", "init", ".", Must(filepath.Abs("..")).In(t)}, {"build", "-ldflags=-s -w", "-o", "docs.exe"}} {
		command := platform.Go(t, args...)
		command.Dir = dir
		command.Env = append(os.Environ(), "GOWORK="+filepath.Join(dir, "go.work"), "GOFLAGS=-buildvcs=false")
		out, err := command.CombinedOutput()
		require.NoError(t, err, string(out))
	}

	for name, source := range programs {
		t.Run(name, func(t *testing.T) {
			out, err := platform.Command(filepath.Join(dir, "docs.exe"), name).CombinedOutput()
			require.NoError(t, err, string(out))
			require.NotEmpty(t, out)
			for line := range strings.Lines(string(out)) {
				require.Contains(t, source, "// "+line, "a comment must give each line of the output")
			}
		})
	}
}
