package apilist

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/edgepost/edgepost"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheGoAPIIsAsListed(t *testing.T) {
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f",
		`{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}} {{.Export}}{{end}}`, module+"/...")
	list.Stderr = &stderr
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	var offered []string
	for line := range strings.Lines(string(out)) {
		path, compiled, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.Contains(path+"/", "/internal/") {
			continue
		}
		// The test cache sees only the files that a test itself has read.
		_, err := os.ReadDir("../../.." + strings.TrimPrefix(path, module))
		must(t, err)
		open := func(string) (io.ReadCloser, error) { return os.Open(compiled) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		must(t, err)
		offered = append(offered, exported(pkg)...)
	}
	Check(t, "../../../docs/api.txt", offered)
}

func TestOnlyAChangeThatCanBreakAProgramIsIncompatible(t *testing.T) {
	const released = `package p
const Max = 1
type Link interface{ Up() bool }
type Options struct{ Size int ` + "`json:\"size\"`" + ` }
func (Options) Check(limit int) error { return nil }
func New[T any](o ...Options) *T { return nil }
`
	describe := func(t *testing.T, source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "p.go", source, 0)
		must(t, err)
		pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
		must(t, err)
		return exported(pkg)
	}
	const same, added, broken = "", "run make api", "incompatible"
	for name, c := range map[string]struct{ old, new, want string }{
		"a parameter's name":    {"limit int", "n int", same},
		"a private field":       {"struct{ ", "struct{ n int; ", same},
		"a new field":           {"struct{ ", "struct{ Age int; ", added},
		"a new function":        {"const Max", "func F() {}\nconst Max", added},
		"a removed function":    {"func New", "func new", broken},
		"a parameter's type":    {"limit int", "limit int64", broken},
		"a constant's value":    {"= 1", "= 2", broken},
		"an interface's method": {"Up() bool", "Up() bool; Close()", broken},
		"a pointer receiver":    {"(Options) Check", "(*Options) Check", broken},
		"a JSON name":           {`"size"`, `"bytes"`, broken},
		"no longer comparable":  {"struct{ ", "struct{ Tags []string; ", broken},
		"no longer variadic":    {"...Options", "[]Options", broken},
		"a narrower constraint": {"T any", "T comparable", broken},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "api.txt")
			must(t, os.WriteFile(path, nil, 0o600))
			must(t, check(path, describe(t, released), true))
			now := describe(t, strings.Replace(released, c.old, c.new, 1))
			if err := check(path, now, false); (err == nil) != (c.want == same) || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			// Adding makes good what is new, and never what is broken.
			_ = check(path, now, true)
			if err := check(path, now, false); (err != nil) != (c.want == broken) {
				t.Errorf("after adding: %v", err)
			}
		})
	}
}
