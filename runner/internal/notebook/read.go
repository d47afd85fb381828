package notebook

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/bundle"
	"github.com/berth/berth/runner/internal/files"
)

// maxOutput is how much of one output is shown.
const maxOutput = 4 * size.KiB

// oldForms gives the media type of each member of a format 3 output.
var oldForms = map[string]string{
	"text": "text/plain", "html": "text/html", "markdown": "text/markdown", "latex": "text/latex",
	"png": "image/png", "jpeg": "image/jpeg", "svg": "image/svg+xml", "json": "application/json",
}

// Read shows a notebook's cells, numbered from 0. Sources are whole and exact.
// Outputs are cleaned and bounded, and images only named.
func Read(ws files.Workspace, ctx context.Context, args helper.PathArgs) (string, error) { //nolint:revive // shaped like a Workspace method, as the worker binds those
	text, err := ws.Read(ctx, helper.ReadFileArgs{Path: args.Path})
	if err != nil {
		return "", err
	} else if text == nil {
		return "", missing(args.Path)
	}
	nb, err := parse(args.Path, *text)
	if err != nil {
		return "", err
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s, format %d.%d\n", args.Path, countCells(len(nb.cells)), nb.major, nb.minor)
	for i, cell := range nb.cells {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		b.WriteByte('\n')
		section(&b, fmt.Sprintf("cell %d (%s)", i, describe(cell)), cmp.Or(cell.text("source"), cell.text("input")))
		if names := attachments(cell); names != "" {
			section(&b, "attachments", names)
		}
		showOutputs(&b, cell)
	}
	return b.String(), nil
}

func section(b *strings.Builder, title, body string) {
	fmt.Fprintf(b, "--- %s ---\n%s", title, body)
	if body != "" && !strings.HasSuffix(body, "\n") {
		b.WriteByte('\n')
	}
}

func describe(cell *container) string {
	about := plain.Line(cell.text("cell_type"))
	if n, err := strconv.Atoi(cmp.Or(cell.get("execution_count"), cell.get("prompt_number"))); err == nil {
		about += fmt.Sprintf(", execution count %d", n)
	}
	return about
}

// showOutputs joins the consecutive pieces of a stream into one output.
func showOutputs(b *strings.Builder, cell *container) {
	outputs, _ := cell.objects("outputs") // only a code cell has them
	for len(outputs) > 0 {
		first := outputs[0]
		if name := streamName(first); name != "" {
			var text strings.Builder
			for ; len(outputs) > 0 && streamName(outputs[0]) == name; outputs = outputs[1:] {
				text.WriteString(outputs[0].text("text"))
			}
			section(b, plain.Line(name), bound(plain.Text(text.String())))
			continue
		}
		switch first.text("output_type") {
		case "error", "pyerr":
			section(b, "error", bound(plain.Text(traceback(first))))
		default:
			section(b, "output", display(first))
		}
		outputs = outputs[1:]
	}
}

// streamName is empty for an output that is not a stream.
func streamName(output *container) string {
	if output.text("output_type") != "stream" {
		return ""
	}
	return cmp.Or(output.text("name"), output.text("stream"), "stdout")
}

func traceback(output *container) string {
	var frames []string
	_ = json.Unmarshal([]byte(output.get("traceback")), &frames) // the name and value will do
	name, value := output.text("ename"), output.text("evalue")
	text := plain.Text(strings.Join(frames, "\n"))
	if !strings.Contains(text, name) || !strings.Contains(text, value) {
		text = strings.TrimPrefix(text+"\n"+name+": "+value, "\n")
	}
	return text
}

func display(output *container) string {
	data, ok := split(output.get("data"), object)
	if !ok {
		data = output // format 3
	}
	forms := bundle.Bundle{}
	for _, it := range data.items {
		forms[cmp.Or(oldForms[it.key], it.key)] = json.RawMessage(strictJSON(it.value))
	}
	var lines []string
	if text := bound(plain.Text(forms.Text())); text != "" {
		lines = append(lines, strings.TrimSuffix(text, "\n"))
	}
	for _, image := range forms.Images() {
		lines = append(lines, fmt.Sprintf("[%s, %s]", image.MediaType, size.Format(int64(len(image.Data)))))
	}
	return strings.Join(lines, "\n")
}

// bound keeps the head and tail of a long output.
func bound(text string) string {
	if len(text) <= maxOutput {
		return text
	}
	head, tail := plain.Head(text, maxOutput/2), plain.Tail(text, maxOutput/2)
	return fmt.Sprintf("%s\n[%d bytes left out: an output shows %s at most, and the file has the rest]\n%s",
		head, len(text)-len(head)-len(tail), size.Format(maxOutput), tail)
}
