package globals

import (
	"slices"
	"strconv"
	"strings"

	"github.com/dop251/goja"
)

// grid is the text of a table, by row and column heading.
type grid struct {
	headings []string
	rows     []map[string]string
}

func (c *console) table(args goja.FunctionCall) {
	data, ok := args.Argument(0).(*goja.Object)
	if !ok {
		c.log(args)
		return
	}
	if k := kindOf(data); k == kindMap || k == kindSet {
		c.print(c.collectionGrid(data, k).String())
		return
	}
	t := c.propertyGrid(data)
	if chosen, ok := args.Argument(1).(*goja.Object); ok {
		t.headings = t.headings[:1]
		c.vm.ForOf(chosen, func(heading goja.Value) bool {
			t.headings = append(t.headings, heading.String())
			return true
		})
	}
	c.print(t.String())
}

func (c *console) collectionGrid(data *goja.Object, k kind) grid {
	const index = "(iteration index)"
	t := grid{headings: []string{index, "Values"}}
	if k == kindMap {
		t.headings = slices.Insert(t.headings, 1, "Key")
	}
	c.forEach(data, k, func(value, key goja.Value) {
		t.rows = append(t.rows, map[string]string{index: strconv.Itoa(len(t.rows)), "Key": c.cell(key), "Values": c.cell(value)})
	})
	return t
}

func (c *console) propertyGrid(data *goja.Object) grid {
	const index = "(index)"
	t, primitives := grid{headings: []string{index}}, false
	for _, name := range data.Keys() {
		row, value := map[string]string{index: name}, data.Get(name)
		t.rows = append(t.rows, row)
		record, ok := value.(*goja.Object)
		if !ok {
			row["Values"], primitives = c.cell(value), true
			continue
		}
		for _, key := range record.Keys() {
			row[key] = c.cell(record.Get(key))
			if !slices.Contains(t.headings, key) {
				t.headings = append(t.headings, key)
			}
		}
	}
	if primitives && !slices.Contains(t.headings, "Values") {
		t.headings = append(t.headings, "Values")
	}
	return t
}

// cell renders a value on one line.
func (c *console) cell(v goja.Value) string {
	if _, ok := v.(*goja.Object); !ok {
		return primitive(v)
	}
	lines := strings.Split(c.inspect(v, maxDepth), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return strings.Join(lines, " ")
}

func (t grid) String() string {
	widths, rules := make([]int, len(t.headings)), make([]string, len(t.headings))
	header := map[string]string{}
	for i, heading := range t.headings {
		header[heading], widths[i] = heading, displayWidth(heading)
		for _, row := range t.rows {
			widths[i] = max(widths[i], displayWidth(row[heading]))
		}
		rules[i] = strings.Repeat("─", widths[i]+2)
	}
	var b strings.Builder
	writeRow := func(row map[string]string) {
		for i, heading := range t.headings {
			b.WriteString("│ " + row[heading] + strings.Repeat(" ", widths[i]-displayWidth(row[heading])+1))
		}
		b.WriteString("│\n")
	}
	b.WriteString("┌" + strings.Join(rules, "┬") + "┐\n")
	writeRow(header)
	b.WriteString("├" + strings.Join(rules, "┼") + "┤\n")
	for _, row := range t.rows {
		writeRow(row)
	}
	b.WriteString("└" + strings.Join(rules, "┴") + "┘")
	return b.String()
}
