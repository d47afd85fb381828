package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/hostpath"
)

const (
	skillHelper = "skill"
	skillDoc    = `Gives a skill's instructions: read them before a task that it fits. "*" gives the whole list. The skills: `

	// maxSkillDoc is how much of a helper's Doc reaches the prompt.
	maxSkillDoc = 2000
)

type skillArgs struct {
	Name string `json:"name"`
	File string `json:"file,omitempty" jsonschema:"another file of the skill, by its path in the skill's folder"`
}

// A skillSet holds the skills that the model may read.
type skillSet struct {
	skills    []*document
	workspace hostpath.Workspace
}

func skillTools(docs []*document, workspace hostpath.Workspace) ([]coordinator.Tool, error) {
	s := skillSet{workspace: workspace}
	for _, r := range groupByName(docs) {
		s.skills = append(s.skills, r[0])
	}
	if len(s.skills) == 0 {
		return nil, nil
	}
	tool, err := coordinator.NewTool(coordinator.ToolSpec{Name: skillHelper, Doc: s.doc()}, s.read)
	return []coordinator.Tool{tool}, err
}

// doc lists the skills with as much of their descriptions as fits.
func (s skillSet) doc() string {
	const shortest = 16
	for limit := maxDescription; limit >= shortest; limit = limit * 7 / 8 {
		if doc := skillDoc + s.list(limit, " | "); len(doc) <= maxSkillDoc {
			return doc
		}
	}
	return shorten(skillDoc+s.list(0, ", "), maxSkillDoc)
}

// list gives the names, with up to limit bytes of each description.
func (s skillSet) list(limit int, separator string) string {
	lines := make([]string, len(s.skills))
	for i, skill := range s.skills {
		lines[i] = skill.name
		if limit > 0 {
			lines[i] += ": " + shorten(skill.description, limit)
		}
	}
	return strings.Join(lines, separator)
}

func (s skillSet) read(_ context.Context, _ *coordinator.ToolHost, args skillArgs) (string, error) {
	i := slices.IndexFunc(s.skills, func(skill *document) bool { return fold(skill.name) == fold(args.Name) })
	switch {
	case args.Name == "*":
		return s.list(maxDescription, "\n"), nil
	case i < 0:
		return "", fmt.Errorf("there is no skill %.100q; the skills are %s", args.Name, s.list(0, ", "))
	case args.File == "":
		return s.skills[i].body + skillFooter(s.skills[i]), nil
	}
	text, err := s.readFile(s.skills[i], args.File)
	if err != nil {
		return "", fmt.Errorf("%.200q of the skill %s: %w", args.File, s.skills[i].name, withoutPath(err))
	}
	return text, nil
}

// readFile reads from a skill's folder on the host, and from nowhere else.
func (s skillSet) readFile(skill *document, name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", errors.New("the path must stay in the skill's folder")
	}
	if skill.sandboxPath != "" {
		return "", fmt.Errorf("it is in the workspace: use readFile(%q)", path.Join(path.Dir(skill.sandboxPath), name))
	}
	dir, _ := filepath.Split(skill.Path)
	if rest, ok := s.workspace.Enters(dir + name); ok {
		return "", fmt.Errorf("it is in the workspace: use readFile(%q)", rest)
	}
	folder, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	return readText(folder.OpenFile, name)
}

// skillFooter tells the model how to reach a skill's other files.
func skillFooter(skill *document) string {
	if skill.sandboxPath != "" {
		return fmt.Sprintf("\n\n[This skill's other files are in %s/.]", path.Dir(skill.sandboxPath))
	}
	return fmt.Sprintf("\n\n[This skill's other files are outside the sandbox. Read one with skill({name: %q, file: PATH}).]", skill.name)
}
