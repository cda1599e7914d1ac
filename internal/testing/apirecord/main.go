// Command apirecord prints the module's exported API, one sorted line for each
// promise, so that a reviewer sees a new one in the diff of .ci/api.txt.
package main

import (
	"cmp"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	lines, err := record("./...")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(lines, "\n"))
}

// record describes the importable packages that match a pattern of go list.
func record(pattern string) ([]string, error) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Name}}\t{{.DepOnly}}\t{{.Export}}", pattern)
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	exports := map[string]string{}
	var public []string
	for line := range strings.Lines(string(out)) {
		f := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		path, name, depOnly := f[0], f[1], f[2] == "true"
		exports[path] = f[3]
		if !depOnly && name != "main" && !isInternal(path) {
			public = append(public, path)
		}
	}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})
	var pkgs []*types.Package
	for _, path := range public {
		pkg, err := load.Import(path)
		if err != nil {
			return nil, err
		}
		pkgs = append(pkgs, pkg)
	}
	homes := publicHomes(pkgs)
	var lines []string
	for _, pkg := range pkgs {
		lines = append(lines, describe(pkg, homes)...)
	}
	slices.Sort(lines)
	return lines, nil
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// publicHomes maps an internal package to the public one that exports its types,
// as aliases of the same names. Users know those types by the public package.
func publicHomes(pkgs []*types.Package) map[*types.Package]*types.Package {
	homes := map[*types.Package]*types.Package{}
	for _, pkg := range pkgs {
		for _, name := range pkg.Scope().Names() {
			if target := internalTarget(pkg.Scope().Lookup(name)); target != nil {
				homes[target.Pkg()] = pkg
			}
		}
	}
	return homes
}

// internalTarget returns the internal type that obj exports under the same name,
// or nil if obj is no such alias.
func internalTarget(obj types.Object) *types.TypeName {
	alias, isType := obj.(*types.TypeName)
	named, isNamed := types.Unalias(obj.Type()).(*types.Named)
	if !isType || !isNamed || !alias.IsAlias() || !alias.Exported() {
		return nil
	}
	target := named.Obj()
	if target.Name() != alias.Name() || !isInternal(target.Pkg().Path()) {
		return nil
	}
	return target
}

func describe(pkg *types.Package, homes map[*types.Package]*types.Package) (lines []string) {
	qualify := func(other *types.Package) string {
		other = cmp.Or(homes[other], other)
		if other == pkg {
			return ""
		}
		return other.Name()
	}
	show := func(t types.Type) string { return types.TypeString(t, qualify) }
	add := func(words ...string) { lines = append(lines, pkg.Name()+": "+strings.Join(words, " ")) }

	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			add("const", name, show(obj.Type()), "=", obj.Val().ExactString())
		case *types.TypeName:
			for _, line := range describeType(obj, show) {
				add("type", show(obj.Type()), line)
			}
		default:
			add(types.ObjectString(obj, qualify))
		}
	}
	return lines
}

// describeType gives a type's kind, fields and methods. An alias promises
// those of its target.
func describeType(obj *types.TypeName, show func(types.Type) string) (lines []string) {
	t := types.Unalias(obj.Type())
	if obj.IsAlias() && internalTarget(obj) == nil {
		lines = append(lines, "= "+show(t))
	}
	receiver := types.Type(types.NewPointer(t))
	switch u := t.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, "struct")
		if types.Comparable(t) { // A new field can take that away.
			lines = append(lines, "comparable")
		}
		for f := range u.Fields() {
			if f.Exported() {
				lines = append(lines, "struct, "+f.Name()+" "+show(f.Type()))
			}
		}
	case *types.Interface:
		lines, receiver = append(lines, "interface"), t
	default:
		lines = append(lines, show(u))
	}
	for m := range types.NewMethodSet(receiver).Methods() {
		// What is promoted from a dependency changes with its version.
		named, _ := t.(*types.Named)
		if own := named != nil && m.Obj().Pkg() == named.Obj().Pkg(); own && m.Obj().Exported() {
			lines = append(lines, "method, "+m.Obj().Name()+strings.TrimPrefix(show(m.Type()), "func"))
		}
	}
	return lines
}
