package chunk

import (
	"strings"

	sitter "github.com/smacker/go-tree-sitter"
	"github.com/smacker/go-tree-sitter/c"
	"github.com/smacker/go-tree-sitter/cpp"
	"github.com/smacker/go-tree-sitter/golang"
	"github.com/smacker/go-tree-sitter/java"
	"github.com/smacker/go-tree-sitter/javascript"
	"github.com/smacker/go-tree-sitter/python"
	"github.com/smacker/go-tree-sitter/rust"
	"github.com/smacker/go-tree-sitter/typescript/tsx"
	"github.com/smacker/go-tree-sitter/typescript/typescript"
)

// A language is a grammar and the way to read declarations from its trees.
type language struct {
	grammar   *sitter.Language
	separator string // between the parts of a qualified name
	describe  func(node) decl
}

// languageOf returns the language of files with an extension, or nil.
func languageOf(ext string) *language {
	switch ext {
	case ".go":
		return &language{golang.GetLanguage(), ".", describeGo}
	case ".py", ".pyi", ".pyw":
		return &language{python.GetLanguage(), ".", describePython}
	case ".js", ".jsx", ".mjs", ".cjs":
		return &language{javascript.GetLanguage(), ".", describeScript}
	case ".ts", ".mts", ".cts":
		return &language{typescript.GetLanguage(), ".", describeScript}
	case ".tsx":
		return &language{tsx.GetLanguage(), ".", describeScript}
	case ".rs":
		return &language{rust.GetLanguage(), "::", describeRust}
	case ".java":
		return &language{java.GetLanguage(), ".", describeJava}
	case ".c":
		return &language{c.GetLanguage(), "::", describeC}
	case ".h", ".cc", ".cpp", ".cxx", ".c++", ".hh", ".hpp", ".hxx", ".h++", ".ipp", ".tcc":
		return &language{cpp.GetLanguage(), "::", describeC} // which reads C's headers too
	}
	return nil
}

func describeGo(n node) decl {
	switch n.kind() {
	case "function_declaration":
		return n.whole()
	case "method_declaration":
		receiver := bareType(n.field("receiver").child(0).field("type"))
		return decl{role: major, name: qualify(receiver, ".", n.name())}
	case "type_declaration":
		if n.count() > 1 {
			return decl{body: n.syntax}
		}
		return n.child(0).whole()
	case "type_spec", "type_alias":
		return n.whole()
	case "const_declaration", "var_declaration":
		if n.count() == 1 {
			return decl{name: n.child(0).name()}
		}
	}
	return decl{}
}

func describePython(n node) decl {
	if n.kind() == "decorated_definition" {
		n = n.field("definition")
	}
	switch n.kind() {
	case "function_definition":
		return n.whole()
	case "class_definition":
		return n.container()
	case "expression_statement":
		if assignment := n.child(0); assignment.kind() == "assignment" {
			return decl{name: assignment.field("left").text()}
		}
	case "if_statement", "try_statement":
		return decl{body: n.syntax}
	case "block", "elif_clause", "else_clause", "except_clause", "finally_clause":
		return decl{role: group}
	}
	return decl{}
}

func describeRust(n node) decl {
	switch n.kind() {
	case "attribute_item":
		return decl{role: attribute}
	case "function_item", "struct_item", "enum_item", "union_item", "macro_definition":
		return n.whole()
	case "impl_item":
		return n.container().named(bareType(n.field("type")))
	case "trait_item", "mod_item", "foreign_mod_item":
		if n.field("body").exists() {
			return n.container()
		}
	}
	return decl{name: n.name()}
}

func describeJava(n node) decl {
	switch n.kind() {
	case "class_declaration", "interface_declaration", "enum_declaration", "record_declaration", "annotation_type_declaration":
		return n.container()
	case "method_declaration", "constructor_declaration", "compact_constructor_declaration":
		if n.field("body").exists() {
			return n.whole()
		}
	case "field_declaration", "constant_declaration":
		return decl{name: n.field("declarator").name()}
	case "enum_body_declarations":
		return decl{role: group}
	}
	return decl{name: n.name()}
}

// bareType names a Go or Rust type without its pointers and type arguments.
func bareType(n node) string {
	return n.unwrap(func(n node) node {
		switch n.kind() {
		case "pointer_type", "reference_type":
			return n.last()
		case "generic_type":
			return n.field("type")
		}
		return node{}
	}).text()
}

// describeC reads C and C++.
func describeC(n node) decl {
	n = n.unwrap(func(n node) node {
		switch n.kind() {
		case "template_declaration", "friend_declaration":
			return n.last()
		case "linkage_specification":
			return n.field("body")
		}
		return node{}
	})
	switch n.kind() {
	case "preproc_if", "preproc_ifdef", "preproc_elif", "preproc_elifdef", "preproc_else", "declaration_list":
		return decl{role: group}
	case "access_specifier":
		return decl{role: attribute}
	case "namespace_definition":
		return n.container()
	case "function_definition":
		return decl{role: major, name: declaredName(n)}
	case "type_definition":
		d := describeCType(n.field("type"))
		d.name = declaredName(n)
		return d
	case "declaration", "field_declaration":
		return describeCType(n.field("type")).named(declaredName(n))
	case "class_specifier", "struct_specifier", "union_specifier", "enum_specifier":
		return describeCType(n)
	}
	return decl{name: n.name()}
}

// describeCType describes a type where it is defined, and not where it is used.
func describeCType(n node) decl {
	switch {
	case !n.field("body").exists():
		return decl{}
	case n.kind() == "enum_specifier":
		return n.whole()
	default:
		return n.container()
	}
}

// declaredName finds the name among a declarator's pointers, brackets and parameters.
func declaredName(n node) string {
	name := n.field("declarator").unwrap(func(n node) node {
		switch n.kind() {
		case "reference_declarator", "parenthesized_declarator":
			return n.last()
		case "attributed_declarator":
			return n.child(0)
		case "operator_cast":
			return node{}
		}
		return n.field("declarator")
	}).text()
	if !strings.HasSuffix(name, "operator()") {
		name, _, _ = strings.Cut(name, "(") // a conversion operator holds its parameters
	}
	return name
}

// describeScript reads JavaScript and TypeScript.
func describeScript(n node) decl {
	n = n.unwrap(scriptContent)
	switch n.kind() {
	case "decorator":
		return decl{role: attribute}
	case "variable_declarator", "public_field_definition":
		return describeBinding(n.field("name"), n.field("value"))
	case "field_definition":
		return describeBinding(n.field("property"), n.field("value"))
	case "pair":
		return describeBinding(n.field("key"), n.field("value"))
	case "assignment_expression":
		return describeBinding(n.field("left"), n.field("right"))
	}
	return describeValue(n)
}

// scriptContent returns what n wraps, if it is only a wrapper.
func scriptContent(n node) node {
	switch n.kind() {
	case "export_statement", "ambient_declaration", "unary_expression":
		return n.last()
	case "expression_statement", "parenthesized_expression", "as_expression", "satisfies_expression":
		return n.child(0)
	case "lexical_declaration", "variable_declaration":
		if n.count() == 1 {
			return n.child(0)
		}
	}
	return node{}
}

// describeBinding describes a value under the name that it is given.
func describeBinding(name, value node) decl {
	d := describeValue(value.unwrap(scriptContent))
	if kind := name.kind(); kind != "object_pattern" && kind != "array_pattern" {
		d.name = unquote(name.text())
	}
	return d
}

func describeValue(n node) decl {
	switch n.kind() {
	case "function_declaration", "generator_function_declaration", "method_definition", "enum_declaration",
		"function_expression", "generator_function", "arrow_function":
		return n.whole()
	case "class_declaration", "abstract_class_declaration", "class", "interface_declaration", "internal_module", "module":
		d := n.container()
		d.name = unquote(d.name)
		return d
	case "object", "statement_block":
		return decl{body: n.syntax}
	case "call_expression":
		return describeCall(n)
	}
	return decl{name: n.name()}
}

// describeCall finds the code in a call: a module in a function that is called
// at once, or a callback, as in describe("title", () => {}).
func describeCall(n node) decl {
	arguments := n.field("arguments")
	for _, function := range []node{arguments.last(), n.field("function").unwrap(scriptContent)} {
		if body := function.field("body"); body.kind() == "statement_block" {
			d := decl{role: major, body: body.syntax, callback: true}
			if title := arguments.child(0); title.kind() == "string" {
				d.name = unquote(title.text())
			}
			return d
		}
	}
	return decl{}
}

func unquote(s string) string { return strings.Trim(s, `"'`) }
