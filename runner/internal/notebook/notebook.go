// Package notebook implements the helpers that read and edit Jupyter notebooks.
// They work on the file alone, and start no kernel.
//
// An edit is spliced into the file's text, so whatever it doesn't concern keeps
// its bytes. Errors are read by a model, and say what to do instead.
package notebook

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/runner/internal/bundle"
)

// The format that can be edited, and its first minor version with cell ids.
const (
	currentMajor = 4
	minorWithIDs = 5
)

// blank is what a missing or empty file stands for.
const blank = "{\n \"cells\": [],\n \"metadata\": {},\n \"nbformat\": 4,\n \"nbformat_minor\": 5\n}\n"

// A notebook is a file, taken apart as far as its cells.
type notebook struct {
	before, after string // a byte order mark and white space around root
	root          *container
	cells         []*container
	major, minor  int
}

func parse(path, text string) (*notebook, error) {
	body := strings.TrimLeft(strings.TrimPrefix(text, "\uFEFF"), space)
	if body == "" {
		text, body = blank, blank
	}
	nb := &notebook{before: text[:len(text)-len(body)]}
	body = strings.TrimRight(body, space)
	nb.after = text[len(nb.before)+len(body):]
	if err := nb.parseBody(body); err != nil {
		return nil, fmt.Errorf("%s is not a valid notebook: %w; look at it with readFile", path, err)
	}
	return nb, nil
}

func (nb *notebook) parseBody(body string) error {
	if line, err := checkSyntax(body); err != nil {
		return fmt.Errorf("line %d: %w", strings.Count(nb.before, "\n")+line, err)
	}
	var ok bool
	if nb.root, ok = split(body, object); !ok {
		return errors.New("it is not a JSON object")
	}
	var err error
	if nb.major, err = strconv.Atoi(nb.root.get("nbformat")); err != nil {
		return errors.New(`it has no "nbformat" number`)
	}
	nb.minor, _ = strconv.Atoi(nb.root.get("nbformat_minor")) // Jupyter too takes a missing one for 0

	sheets := []*container{nb.root}
	if nb.major < currentMajor {
		if sheets, err = nb.root.objects("worksheets"); err != nil {
			return err
		}
	}
	for _, sheet := range sheets {
		cells, err := sheet.objects("cells")
		if err != nil {
			return err
		}
		nb.cells = append(nb.cells, cells...)
	}
	return nil
}

// text returns a member that is a string or a list of lines, or "".
func (c *container) text(key string) string {
	return bundle.Lines(json.RawMessage(c.get(key)))
}

func countCells(n int) string {
	if n == 1 {
		return "1 cell"
	}
	return fmt.Sprintf("%d cells", n)
}
