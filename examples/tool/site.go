package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/berth/berth/coordinator"
)

const draftSuffix = ".draft"

// The arguments come from the sandbox, so the name is checked.
var pageName = regexp.MustCompile(`^\w[\w-]*\.(txt|md)$`)

// A site is a directory of pages that only the publish helper can change.
type site struct{ root *os.Root }

type publishArgs struct {
	Name    string `json:"name" jsonschema:"a file name that ends in .txt or .md"`
	Content string `json:"content"`
}

func (s site) tool() (coordinator.Tool, error) {
	return coordinator.NewTool(coordinator.ToolSpec{
		Name:    "publish",
		Doc:     "Stages a page for the site, and leaves a pending action that publishes it.",
		Resolve: s.resolve,
	}, s.stage)
}

// stage writes a draft. It holds the page's lock until the script ends, and
// leaves the rest to a decision.
func (s site) stage(_ context.Context, host *coordinator.ToolHost, args publishArgs) (string, error) {
	if !pageName.MatchString(args.Name) {
		return "", errors.New("the name must be like notes.md")
	}
	lock := args.Name + ".lock"
	if err := s.root.Mkdir(lock, 0o700); err != nil {
		return "", fmt.Errorf("someone is already staging %s", args.Name)
	}
	host.Cleanup("unlock "+args.Name, func(context.Context) error { return s.root.Remove(lock) })

	host.Progress("staging " + args.Name + "\n")
	if err := s.root.WriteFile(args.Name+draftSuffix, []byte(args.Content), 0o644); err != nil {
		return "", err
	}
	if err := host.Propose("publish "+args.Name, args.Name); err != nil {
		return "", errors.Join(err, s.root.Remove(args.Name+draftSuffix))
	}
	return fmt.Sprintf("Staged %d bytes.", len(args.Content)), nil
}

func (s site) resolve(_ context.Context, decision coordinator.Decision) (string, error) {
	name := decision.Data
	if decision.Apply {
		return "Published " + name, s.root.Rename(name+draftSuffix, name)
	}
	return "", s.root.Remove(name + draftSuffix)
}
