// Command notices prints the licences of all that is linked into the packages
// that its arguments name, which are those of `go list`. `make dist` runs it.
package main

import (
	"bytes"
	_ "embed" // The texts that no module has travel inside the program.
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	//go:embed preface.txt
	preface string
	//go:embed LGPL-2.1.txt
	lgpl string
)

var licenceName = regexp.MustCompile(`(?i)^(licen[sc]e|copying|notice|patents)([._-].*)?$`)

type module struct {
	Path, Version, Dir string
	Main               bool
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "notices:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	folders, err := linkedFolders(args)
	if err != nil {
		return err
	}
	out := bytes.NewBufferString(preface)
	for _, m := range slices.SortedFunc(maps.Keys(folders), func(a, b module) int { return strings.Compare(a.Path, b.Path) }) {
		files, err := licenceFiles(folders[m])
		if err != nil {
			return err
		}
		if len(files) == 0 {
			return fmt.Errorf("%s has no licence file in %s, so it can't be handed out", m.Path, m.Dir)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			section(out, fmt.Sprintf("%s %s: %s", m.Path, m.Version, strings.TrimPrefix(file, m.Dir+"/")), string(text))
		}
	}
	section(out, "The GNU C Library", lgpl)
	_, err = out.WriteTo(os.Stdout)
	return err
}

func section(out *bytes.Buffer, title, text string) {
	fmt.Fprintf(out, "\n%s\n%s\n%[1]s\n\n%[3]s\n", strings.Repeat("=", 78), title, strings.Trim(text, "\r\n"))
}

// linkedFolders returns, for each of others' modules, the folders whose licences
// may apply: those of its linked packages, and all above them.
func linkedFolders(args []string) (map[module][]string, error) {
	cmd := exec.Command("go", append([]string{"list", "-deps", "-json=Dir,Module"}, args...)...)
	cmd.Stderr = os.Stderr
	listed, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	folders := map[module][]string{}
	for decoder := json.NewDecoder(bytes.NewReader(listed)); decoder.More(); {
		var pkg struct {
			Dir    string
			Module module
		}
		if err := decoder.Decode(&pkg); err != nil {
			return nil, fmt.Errorf("read what go list printed: %w", err)
		}
		m := pkg.Module
		if m.Main || m.Path == "" {
			continue // The preface covers the standard library, whose files distributions move.
		}
		for dir := pkg.Dir; len(dir) > len(m.Dir); dir = filepath.Dir(dir) {
			folders[m] = append(folders[m], dir)
		}
		folders[m] = append(folders[m], m.Dir)
	}
	return folders, nil
}

func licenceFiles(folders []string) ([]string, error) {
	var files []string
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(folders))) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && licenceName.MatchString(name) && filepath.Ext(name) != ".go" {
				files = append(files, filepath.Join(dir, name))
			}
		}
	}
	return files, nil
}
