package catalog

import (
	"slices"
	"strings"

	"github.com/berth/berth/internal/helper"
)

// An Agent describes an agent definition. Its last three fields are those of
// [coordinator.Definition], after any narrowing.
type Agent struct {
	Entry
	Model  string   `json:"model"`
	Tools  []string `json:"tools"`
	Spawns []string `json:"spawns"`

	prompt string
}

func (l *loader) newAgents(docs []*document) []Agent {
	groups := settle(docs)
	names := map[string]string{}
	for _, r := range groups {
		names[fold(r[0].name)] = r[0].name
	}
	var agents []Agent
	for _, r := range groups {
		doc := r[0]
		tools, spawns, problems := doc.access.resolve(names)
		for _, problem := range problems {
			l.warn(doc.Path, "%s", problem)
		}

		// What the sandbox can rewrite is held to what it can't.
		if i := slices.IndexFunc(r, func(d *document) bool { return d.sandboxPath == "" }); i > 0 {
			mostTools, mostSpawns, _ := r[i].access.resolve(names)
			if lost := slices.Concat(beyond(tools, mostTools), beyond(spawns, mostSpawns)); len(lost) > 0 {
				l.warn(doc.Path, "it can't have more than the %s definition that it shadows, so it loses %s", r[i].Source, strings.Join(lost, ", "))
			}
			tools, spawns = intersect(tools, mostTools), intersect(spawns, mostSpawns)
		}
		agents = append(agents, Agent{Entry: r.entry(), Model: doc.model, Tools: tools, Spawns: spawns, prompt: doc.body})
	}
	return agents
}

// A set is a list of names and namespaces. Nil holds everything.
type set []string

// holds compares as a policy does: without case, and as scripts write names.
func (s set) holds(name string) bool {
	prefix := func(name string) string { return fold(helper.Identifier(name)) + "." }
	return s == nil || slices.ContainsFunc(s, func(held string) bool { return strings.HasPrefix(prefix(name), prefix(held)) })
}

// tidy sorts s and drops its duplicates. An empty set stays empty, and not nil.
func (s set) tidy() set {
	slices.Sort(s)
	return slices.Compact(s)
}

// beyond returns the names in s that limit doesn't hold.
func beyond(s, limit set) set { return slices.DeleteFunc(slices.Clone(s), limit.holds) }

func intersect(a, b set) set {
	if a == nil && b == nil {
		return nil
	}
	both := set{}
	for _, name := range slices.Concat(a, b) {
		if a.holds(name) && b.holds(name) {
			both = append(both, name)
		}
	}
	return both.tidy()
}
