package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"testing"
)

func TestEveryExportedNameHasALine(t *testing.T) {
	const source = `package p
const Limit, hidden = 3, 4
var Default Options
type Options struct{ Size, secret int }
func (*Options) Check() error { return nil }
func (Options) private() {}
type Old = Options
type State uint8
type Stopper interface{ Stop(id string) }
func First[T any](all []T) T { return all[0] }
`
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "p.go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check("p", fset, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"p: var Default Options",
		"p: func First[T any](all []T) T",
		"p: const Limit untyped int = 3",
		"p: type Old = Options",
		"p: type Old struct",
		"p: type Old comparable",
		"p: type Old struct, Size int",
		"p: type Old method, Check() error",
		"p: type Options struct",
		"p: type Options comparable",
		"p: type Options struct, Size int",
		"p: type Options method, Check() error",
		"p: type State uint8",
		"p: type Stopper interface",
		"p: type Stopper method, Stop(id string)",
	}
	if got := describe(pkg, nil); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
