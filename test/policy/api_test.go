package policy

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

var accept = flag.Bool("accept", false, "write the current exported names to api.txt")

const snapshot = "api.txt"

// The snapshot is there to notice a break, not to forbid one. Each line is one thing
// that a program may rely on. An interface is one line, so a new method changes it,
// and a struct's new field does not.
func TestEveryChangeToTheAPIIsMeant(t *testing.T) {
	content, err := os.ReadFile(snapshot)
	if err != nil {
		t.Fatal(err)
	}
	recorded, current := slices.Collect(strings.Lines(string(content))), currentAPI(t)
	if *accept {
		if err := os.WriteFile(snapshot, []byte(strings.Join(slices.Sorted(slices.Values(current)), "")), 0o600); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range without(recorded, current) {
		t.Errorf("programs that use this would break; if users gain by that, give the upgrade step in CHANGELOG.md and run go test ./test/policy -accept:\n%s", line)
	}
	for _, line := range without(current, recorded) {
		t.Errorf("this is new; if users need it, run go test ./test/policy -accept:\n%s", line)
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func currentAPI(t *testing.T) (lines []string) {
	compiled := list(t, "{{.Export}}", "-export", "-deps", "./bus", "./handlers", "./saga", "./sendonly", "./backend", "./workqueue",
		"./functions", "./bustest", "./dashboard", "./admin", "./codec/...", "./outbox/...", "./transport/...", "./persistence/...", "./claimcheck/...")
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(compiled[relative(path)][0])
	})
	for path := range compiled {
		if layerOf(path) < 0 {
			continue
		}
		pkg, err := packages.Import(module + strings.TrimPrefix(path, "./"))
		if err != nil {
			t.Fatal(err)
		}
		for _, feature := range features(pkg) {
			lines = append(lines, fmt.Sprintf("%s: %s\n", strings.TrimPrefix(path, "./"), feature))
		}
	}
	return lines
}

func features(pkg *types.Package) []string {
	found := []string{"package " + pkg.Name()}
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			found = append(found, fmt.Sprintf("const %s %s = %s", name, spell(object.Type()), object.Val().ExactString()))
		case *types.Var:
			found = append(found, fmt.Sprintf("var %s %s", name, spell(object.Type())))
		case *types.Func:
			found = append(found, "func "+name+strings.TrimPrefix(spell(object.Type()), "func"))
		case *types.TypeName:
			found = append(found, typeFeatures(object)...)
		}
	}
	return found
}

func typeFeatures(object *types.TypeName) (found []string) {
	name, typ := object.Name(), object.Type()
	declaration := "type " + spell(typ)
	if object.IsAlias() {
		declaration += " ="
	}
	shape := spell(typ.Underlying())
	switch underlying := typ.Underlying().(type) {
	case *types.Struct:
		shape = "struct"
		for field := range underlying.Fields() {
			if field.Exported() {
				found = append(found, fmt.Sprintf("field %s.%s %s", name, field.Name(), spell(field.Type())))
			}
		}
		if types.Comparable(typ) {
			found = append(found, "comparable "+name)
		}
	case *types.Signature:
		// An option's parameter is a type that users cannot name.
		if strings.HasSuffix(name, "Option") {
			shape = "func"
		}
	}
	for receiver, set := range map[string]types.Type{name: typ, "*" + name: types.NewPointer(typ)} {
		for method := range types.NewMethodSet(set).Methods() {
			if method.Obj().Exported() && !types.IsInterface(typ) {
				found = append(found, fmt.Sprintf("method (%s) %s%s", receiver, method.Obj().Name(), strings.TrimPrefix(spell(method.Obj().Type()), "func")))
			}
		}
	}
	return append(found, declaration+" "+shape)
}

func spell(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }
