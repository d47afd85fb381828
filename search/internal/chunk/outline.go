package chunk

import (
	"cmp"
	"slices"

	sitter "github.com/smacker/go-tree-sitter"
)

const (
	// tinyText is the size below which a minor declaration joins its neighbours.
	tinyText = 256
	// maxDepth bounds the nesting that is followed. What lies deeper is cut by lines.
	maxDepth = 32
	// maxNodes bounds the members visited in a file. The binding keeps an
	// object for each until the tree is dropped.
	maxNodes = 100_000
)

// A role is how a syntax node takes part in chunks.
type role int

const (
	minor     role = iota // an import, constant, prototype or statement: merges if it is tiny
	major                 // a function or a type: always has a chunk of its own
	comment               // belongs to what is on the next line
	attribute             // belongs to whatever comes next
	group                 // only holds members, as #ifdef does
)

// A decl describes a syntax node.
type decl struct {
	role role
	name string
	body *sitter.Node // holds the members to split it into, if it has any
	// callback says that the body is statements, which are split as members
	// only if they declare functions.
	callback bool
}

// A member is a declaration and its lines.
type member struct {
	decl
	from, to int
}

// An outliner divides one file by its syntax tree. It looks inside a
// declaration only if that has to be split, so most nodes are never visited.
type outliner struct {
	*file
	lang    *language
	visited int
}

// split divides whole among its members. Lines of no member, such as a closing
// brace, go with the member before them.
func (o *outliner) split(whole span, members []member, depth int) []span {
	members = attachLeaders(joinSharedLines(members))
	if len(members) == 0 {
		return []span{whole}
	}
	var spans, tiny []span
	for i, m := range members {
		s := span{from: m.from, to: whole.to, name: qualify(whole.name, o.lang.separator, m.name)}
		if i == 0 {
			s.from = whole.from
		}
		if i+1 < len(members) {
			s.to = members[i+1].from
		}
		s = o.trim(s)
		size := o.size(s.from, s.to)
		if m.role != major && size < tinyText {
			tiny = append(tiny, s)
			continue
		}
		spans, tiny = append(spans, o.merge(tiny, whole.name)...), nil
		if m.body != nil && size > looseText && depth < maxDepth {
			spans = append(spans, o.open(s, m.decl, depth+1)...)
		} else {
			spans = append(spans, s)
		}
	}
	return append(spans, o.merge(tiny, whole.name)...)
}

// open divides a class or the like into its header and the members of its body.
func (o *outliner) open(whole span, d decl, depth int) []span {
	members := o.members(d.body, depth)
	if d.callback && !slices.ContainsFunc(members, func(m member) bool { return m.role == major }) {
		return []span{whole}
	}
	return o.split(whole, append(o.header(whole, d.body), members...), depth)
}

// header returns what comes before the members of a body.
func (o *outliner) header(whole span, body *sitter.Node) []member {
	header := member{from: whole.from, to: int(body.StartPoint().Row) + 1}
	var comments []member
	if body.Type() == "block" {
		// Python's header ends at a colon, and the comments that follow it are
		// outside the body.
		for n := body.PrevSibling(); n != nil && len(comments) < maxDepth; n = n.PrevSibling() {
			if n.Type() != "comment" {
				header.to = int(n.EndPoint().Row) + 1
				break
			}
			comments = slices.Insert(comments, 0, o.member(n))
		}
	}
	return append([]member{header}, comments...)
}

// merge joins a run of tiny spans. What holds several is named after their scope.
func (o *outliner) merge(run []span, scope string) []span {
	if len(run) < 2 {
		return run
	}
	boundaries := make([]boundary, 0, len(run))
	for _, s := range run[1:] {
		key := s.name // unlike the text, the name survives a change of value
		if key == scope {
			key = o.text[o.starts[s.from]:o.starts[s.to]]
		}
		boundaries = append(boundaries, boundary{line: s.from, rank: hash(key)})
	}
	return o.cut(span{from: run[0].from, to: run[len(run)-1].to, name: scope}, boundaries, looseText)
}

// members returns the children of parent, with groups replaced by their members.
func (o *outliner) members(parent *sitter.Node, depth int) []member {
	cursor := sitter.NewTreeCursor(parent)
	defer cursor.Close()
	var members []member
	for ok := cursor.GoToFirstChild(); ok && o.visited <= maxNodes; ok = cursor.GoToNextSibling() {
		o.visited++
		n := cursor.CurrentNode()
		if !n.IsNamed() {
			continue
		}
		switch m := o.member(n); {
		case m.from >= m.to: // made up by the parser, to recover from an error
		case m.role == group && depth < maxDepth:
			members = append(members, o.members(n, depth+1)...)
		case isCondition(cursor.CurrentFieldName()):
			members = append(members, member{decl: decl{role: attribute}, from: m.from, to: m.to})
		default:
			members = append(members, m)
		}
	}
	return members
}

// isCondition reports whether a group's field holds the test of an #if or #ifdef.
func isCondition(field string) bool { return field == "condition" || field == "name" }

func (o *outliner) member(n *sitter.Node) member {
	end := n.EndPoint()
	m := member{from: int(n.StartPoint().Row), to: int(end.Row)}
	if end.Column > 0 {
		m.to++
	}
	switch n.Type() {
	case "ERROR":
		m.role = group
	case "comment", "line_comment", "block_comment":
		m.role = comment
	default:
		m.decl = o.lang.describe(node{n, o.text})
	}
	return m
}

// joinSharedLines makes one of members that share a line, as a chunk is whole lines.
func joinSharedLines(members []member) []member {
	joined := members[:0]
	for _, m := range members {
		if len(joined) == 0 || m.from >= joined[len(joined)-1].to {
			joined = append(joined, m)
			continue
		}
		last := &joined[len(joined)-1]
		last.to = max(last.to, m.to)
		if last.leads() && m.role != comment || last.role == minor && m.role == major {
			last.decl = m.decl
		}
	}
	return joined
}

// attachLeaders gives each member the comments and attributes before it.
func attachLeaders(members []member) []member {
	attached := members[:0]
	for _, m := range members {
		if n := len(attached); n > 0 {
			if last := attached[n-1]; last.role == attribute || last.role == comment && last.to == m.from {
				m.from, attached = last.from, attached[:n-1]
			}
		}
		attached = append(attached, m)
	}
	return attached
}

func (d decl) leads() bool { return d.role == comment || d.role == attribute }

// named returns d with a name, unless it has one.
func (d decl) named(name string) decl {
	d.name = cmp.Or(d.name, name)
	return d
}
