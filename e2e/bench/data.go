package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth/berth/coordinator"
)

// The same script works on the JSON in a sandbox and, by way of node.js, in Node.
var (
	//go:embed records.js
	recordsScript string
	//go:embed node.js
	nodeProgram string
)

// flood times a command that prints 100 MB, with its live output, its artifact
// and the 8 MiB that reach the script. The baseline writes to the same disk.
func (b *bench) flood(ctx context.Context) error {
	for _, command := range []string{"yes | head -c 100000000", "seq 12345678"} {
		clean := b.script(ctx, coordinator.Job{Script: `await bash("rm -f /artifacts/*")`}, "")
		printed := &work{before: clean, times: 2, run: b.script(ctx, coordinator.Job{
			Script: `return (await bash(text.command)).length > 8e6`, Text: map[string]string{"command": command}, Output: func(string) {},
		}, "true")}
		redirected := &work{before: clean, times: 2, run: b.script(ctx, coordinator.Job{
			Script: `await bash(text.command + " >/artifacts/out")`, Text: map[string]string{"command": command},
		}, "")}
		if err := measure(printed, redirected); err != nil {
			return err
		}
		b.report.atMost("100 MB printed by "+command, printed, "redirected", redirected, 2)
	}
	return nil
}

// records times a script that works on 1 MB of JSON, beside Node if the host has it.
func (b *bench) records(ctx context.Context) error {
	const what, times = "1 MB of JSON: read, parse, sort, match", 3
	if err := os.WriteFile(filepath.Join(b.workspace, "records.json"), makeRecords(), 0o644); err != nil {
		return err
	}
	job := coordinator.Job{Script: recordsScript}
	first, err := b.session.Execute(ctx, job)
	if err != nil {
		return err
	}
	berth, node := &work{times: times, run: b.script(ctx, job, first.Output)}, &work{}
	if _, err := exec.LookPath("node"); err != nil {
		err := measure(berth)
		b.report.rows = append(b.report.rows, row{what: what, figure: berth.String(), baseline: "none: Node is not installed", met: true})
		return err
	}
	for range rounds {
		if err := berth.round(); err != nil {
			return err
		}
		took, err := b.inNode(ctx, first.Output)
		if err != nil {
			return err
		}
		node.took = append(node.took, took)
	}
	b.report.beside(what, berth, "Node", node)
	return nil
}

// inNode returns the time that the script takes in a new Node, without Node's start.
func (b *bench) inNode(ctx context.Context, want string) (time.Duration, error) {
	node := exec.CommandContext(ctx, "node", "--eval", nodeProgram, "--", recordsScript)
	node.Dir = b.workspace
	out, err := node.CombinedOutput()
	took, result, _ := strings.Cut(strings.TrimSpace(string(out)), " ")
	if err != nil || result != want {
		return 0, fmt.Errorf("node gave %.300q, and Berth %.300q (%w)", out, want, err)
	}
	return time.ParseDuration(took)
}

// makeRecords returns the same megabyte of JSON each time.
func makeRecords() []byte {
	type record struct {
		ID     int      `json:"id"`
		Name   string   `json:"name"`
		Email  string   `json:"email"`
		Score  float64  `json:"score"`
		Active bool     `json:"active"`
		Tags   []string `json:"tags"`
	}
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string { return fmt.Sprintf("%x", random.Uint32()) }
	data := []byte("[")
	for id := 0; len(data) < megabyte; id++ {
		encoded, _ := json.Marshal(record{ // it has no value that JSON lacks
			id, word() + " " + word(), word() + "@example.org", float64(random.IntN(1e6)) / 100, id%3 == 0, []string{word(), word()},
		})
		data = append(append(data, encoded...), ',')
	}
	return append(data[:len(data)-1], ']')
}
