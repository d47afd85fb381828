package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"

	"github.com/berth/berth/internal/plain"
)

// printList prints items as JSON, one a line, or else as a table.
func printList[T any](json bool, heading string, items []T, row func(T) []string) error {
	if json {
		enc := newEncoder(os.Stdout)
		for _, item := range items {
			if err := enc.Encode(item); err != nil {
				return err
			}
		}
		return nil
	}
	rows := [][]string{strings.Split(heading, "\t")}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return printTable(rows)
}

// printTable lines up cells, whose text stays text.
func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		for i, cell := range cells {
			cells[i] = plain.Line(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func ago(then time.Time) string { return units.HumanDuration(time.Since(then)) + " ago" }
