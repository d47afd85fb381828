package chunk

import (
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
