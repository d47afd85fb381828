package e2e

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/expect"
)

const (
	apiFile = "testdata/api.txt"
	apiHelp = "go test ./e2e -run TestGoAPIKeepsItsPromise -record-api"
)

// wiring lists the packages that only Berth's own programs use, and that the
// top-level layout keeps from being internal.
var wiring = []string{"images", "runner", "sandbox/node", "sandbox/node/nodetest"}

var recordAPI = flag.Bool("record-api", false, "add new exported names to "+apiFile)

// Each line of apiFile is promised for good, so recording only ever adds lines.
func TestGoAPIKeepsItsPromise(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile(apiFile)
	expect.NoError(t, err)
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	exported := listAPI(t)

	for _, line := range promised {
		if !slices.Contains(exported, line) {
			t.Errorf("gone or changed, which breaks programs that use it:\n%s\nRestore it. Only if no release has had it, delete its line from e2e/%s.", line, apiFile)
		}
	}
	added := slices.DeleteFunc(exported, func(line string) bool { return slices.Contains(promised, line) })
	if *recordAPI {
		lines := slices.Sorted(slices.Values(append(promised, added...)))
		expect.NoError(t, os.WriteFile(apiFile, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	} else if len(added) > 0 {
		t.Errorf("exported, but not in e2e/%s:\n%s\nUnexport what users don't need, and promise the rest with: %s", apiFile, strings.Join(added, "\n"), apiHelp)
	}
}

// listAPI describes all that the importable packages export, a feature a line.
func listAPI(t *testing.T) []string {
	t.Helper()
	var public []string
	for _, line := range goList(t, "-f", "{{.Name}} {{len .GoFiles}} {{.ImportPath}}", module+"...") {
		fields := strings.Fields(line)
		folder, _, _ := strings.Cut(strings.TrimPrefix(fields[2], module), "/")
		wired := slices.Contains(wiring, strings.TrimPrefix(fields[2], module))
		if fields[0] != "main" && fields[1] != "0" && folder != "e2e" && !wired && !strings.Contains(fields[2]+"/", "/internal/") {
			public = append(public, fields[2])
		}
	}
	compiled := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...) {
		path, file, _ := strings.Cut(line, " ")
		compiled[path] = file
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })

	var packages []*types.Package
	aliases := map[string]*types.TypeName{}
	for _, name := range public {
		pkg, err := loader.Import(name)
		expect.NoError(t, err)
		packages = append(packages, pkg)
		for _, name := range pkg.Scope().Names() {
			if alias, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok && alias.Exported() && movedType(alias) != nil {
				aliases[movedType(alias).String()] = alias
			}
		}
	}

	var lines []string
	for _, pkg := range packages {
		listing := apiListing{pkg: pkg, aliases: aliases}
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				listing.object(pkg.Scope().Lookup(name))
			}
		}
		lines = append(lines, listing.lines...)
	}
	for _, line := range lines {
		if strings.Contains(line, "/internal/") {
			t.Errorf("a program can't name a type in: %s", line)
		}
	}
	return lines
}

// movedType returns the internal type that name is an alias of, or nil.
func movedType(name *types.TypeName) *types.Named {
	named, ok := types.Unalias(name.Type()).(*types.Named)
	if !ok || !name.IsAlias() || !strings.Contains(named.Obj().Pkg().Path(), "/internal/") {
		return nil
	}
	return named
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// An apiListing collects one package's lines. An internal type is listed as if
// it were declared where its alias is.
type apiListing struct {
	pkg     *types.Package
	aliases map[string]*types.TypeName // by the full name of their internal types
	lines   []string
}

func (l *apiListing) add(words ...string) {
	l.lines = append(l.lines, fmt.Sprintf("pkg %s, %s", strings.TrimPrefix(l.pkg.Path(), module), strings.TrimSpace(strings.Join(words, " "))))
}

func (l *apiListing) object(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		l.add("const", object.Name(), l.format(object.Type()), "=", object.Val().ExactString())
	case *types.Var:
		l.add("var", object.Name(), l.format(object.Type()))
	case *types.Func:
		l.add("func", object.Name()+l.signature(object.Signature()))
	case *types.TypeName:
		if named, ok := object.Type().(*types.Named); ok {
			l.named(named)
		} else if moved := movedType(object); moved != nil {
			l.named(moved)
		} else {
			l.add("type", object.Name(), "=", l.format(types.Unalias(object.Type())))
		}
	}
}

func (l *apiListing) named(named *types.Named) {
	name := named.Obj().Name()
	declared := "type " + name + l.typeParams(named.TypeParams())
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		l.add(declared, "struct")
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				l.add(declared, "struct,", l.field(field), jsonTag(underlying.Tag(i)))
			}
		}
	case *types.Interface: // on one line, since a new method breaks those who implement it
		var methods []string
		for method := range underlying.Methods() {
			if method.Exported() {
				methods = append(methods, method.Name()+l.signature(method.Signature()))
			} else {
				methods = append(methods, "unexported")
			}
		}
		l.add(declared, "interface {", strings.Join(slices.Compact(methods), "; "), "}")
	default:
		l.add(declared, l.format(underlying))
	}
	for method := range named.Methods() {
		if method.Exported() {
			l.add("method", "("+l.format(method.Signature().Recv().Type())+")", method.Name()+l.signature(method.Signature()))
		}
	}
}

func (l *apiListing) field(field *types.Var) string {
	if field.Embedded() {
		return "embedded " + l.format(field.Type())
	}
	return field.Name() + " " + l.format(field.Type())
}

// jsonTag keeps of a field's tag the part that stored and sent data depend on.
func jsonTag(tag string) string {
	if value, ok := reflect.StructTag(tag).Lookup("json"); ok {
		return fmt.Sprintf("json:%q", value)
	}
	return ""
}

// signature leaves out the parameters' names, which are free to change.
func (l *apiListing) signature(s *types.Signature) string {
	return l.typeParams(s.TypeParams()) + strings.TrimPrefix(l.format(s), "func")
}

func (l *apiListing) typeParams(list *types.TypeParamList) string {
	var params []string
	for param := range list.TypeParams() {
		params = append(params, param.Obj().Name()+" "+l.format(param.Constraint()))
	}
	if len(params) == 0 {
		return ""
	}
	return "[" + strings.Join(params, ", ") + "]"
}

func (l *apiListing) format(t types.Type) string {
	return qualifiedName.ReplaceAllStringFunc(types.TypeString(unnamed(t), (*types.Package).Path), func(full string) string {
		if alias := l.aliases[full]; alias != nil {
			full = alias.Pkg().Path() + "." + alias.Name()
		}
		dot := strings.LastIndex(full, ".")
		switch pkg := full[:dot]; {
		case pkg == l.pkg.Path():
			return full[dot+1:]
		case strings.Contains(pkg, "/internal/"):
			return full
		default:
			return strings.TrimSuffix(path.Base(pkg), ".go") + full[dot:]
		}
	})
}

var qualifiedName = regexp.MustCompile(`\w[\w./-]*\.\w+`)

// unnamed takes the names off a function's parameters and results.
func unnamed(t types.Type) types.Type {
	s, ok := t.(*types.Signature)
	if !ok {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(s.Params()), strip(s.Results()), s.Variadic())
}
