package chunk

import "strings"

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
