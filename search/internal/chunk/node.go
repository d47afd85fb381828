package chunk

import sitter "github.com/smacker/go-tree-sitter"

// A node is a syntax node with its file's text. It may be absent, as any part
// of a declaration is after a syntax error; its parts are then absent too.
type node struct {
	syntax *sitter.Node
	source string
}

func (n node) exists() bool { return n.syntax != nil }

// kind returns the grammar's name for n.
func (n node) kind() string {
	if !n.exists() {
		return ""
	}
	return n.syntax.Type()
}

// text returns the source of n in the form of a name.
func (n node) text() string {
	if !n.exists() {
		return ""
	}
	return tidy(n.source[n.syntax.StartByte():n.syntax.EndByte()])
}

func (n node) field(name string) node {
	if n.exists() {
		n.syntax = n.syntax.ChildByFieldName(name)
	}
	return n
}

// count returns the number of n's children, leaving out punctuation and keywords.
func (n node) count() int {
	if !n.exists() {
		return 0
	}
	return int(n.syntax.NamedChildCount())
}

// child returns one of the children that count counts.
func (n node) child(i int) node {
	if i < 0 || i >= n.count() {
		return node{}
	}
	return node{n.syntax.NamedChild(i), n.source}
}

func (n node) last() node { return n.child(n.count() - 1) }

// unwrap applies step for as long as it finds a node, up to maxDepth times.
func (n node) unwrap(step func(node) node) node {
	for range maxDepth {
		inner := step(n)
		if !inner.exists() {
			break
		}
		n = inner
	}
	return n
}

// name returns the text of the field that most declarations keep their name in.
func (n node) name() string { return n.field("name").text() }

// whole describes n as a function, or a type with no members worth a chunk.
func (n node) whole() decl { return decl{role: major, name: n.name()} }

// container describes n as a class, or the like.
func (n node) container() decl {
	return decl{role: major, name: n.name(), body: n.field("body").syntax}
}
