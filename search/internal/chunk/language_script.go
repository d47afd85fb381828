package chunk

import "strings"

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
