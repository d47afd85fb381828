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
	"time"

	"github.com/dop251/goja"

	"github.com/berth/berth/coordinator"
)

// The same script works on the JSON in a sandbox, in plain goja and, by way of
// node.js, in Node.
var (
	//go:embed records.js
	recordsScript string
	//go:embed node.js
	nodeProgram string
)

// records times a script that works on 1 MB of JSON.
func (b *bench) records(ctx context.Context) error {
	const what, times = "1 MB of JSON", 3
	if err := os.WriteFile(filepath.Join(b.workspace, "records.json"), makeRecords(), 0o644); err != nil {
		return err
	}
	want, err := b.inGoja()
	if err != nil {
		return err
	}
	berth := &work{times: times, run: b.script(ctx, coordinator.Job{Script: recordsScript}, want)}
	plain := &work{times: times, run: func() error { _, err := b.inGoja(); return err }}
	all := []*work{berth, plain}

	cold, warm := &work{}, &work{}
	if _, err := exec.LookPath("node"); err == nil {
		all = append(all, &work{times: 1, run: func() error { return b.inNode(ctx, want, cold, warm) }})
	}
	if err := measure(all...); err != nil {
		return err
	}
	b.report.beside(what, berth, "plain goja", plain)
	if len(cold.took) == 0 {
		b.report.note(what, "not compared with Node, which is not installed")
		return nil
	}
	b.report.beside(what, berth, "Node's first run", cold)
	b.report.beside(what, berth, "Node's tenth run", warm)
	return nil
}

// inGoja runs the script in a runtime that has nothing of Berth's.
func (b *bench) inGoja() (string, error) {
	vm := goja.New()
	err := vm.Set("readFile", func(name string) (string, error) {
		data, err := os.ReadFile(filepath.Join(b.workspace, name))
		return string(data), err
	})
	if err != nil {
		return "", err
	}
	promise, err := vm.RunString("(async () => {" + recordsScript + "})()")
	if err != nil {
		return "", err
	}
	return promise.Export().(*goja.Promise).Result().String(), nil
}

// inNode adds the times of the script's first and last runs in a new Node,
// without Node's own start.
func (b *bench) inNode(ctx context.Context, want string, first, last *work) error {
	node := exec.CommandContext(ctx, "node", "--eval", nodeProgram, "--", recordsScript)
	node.Dir = b.workspace
	out, err := node.CombinedOutput()
	if err != nil {
		return fmt.Errorf("node: %w: %.300s", err, out)
	}
	var runs struct {
		Result string
		Took   []time.Duration
	}
	if json.Unmarshal(out, &runs) != nil || runs.Result != want {
		return fmt.Errorf("node printed %.300q; want the result %q", out, want)
	}
	first.took, last.took = append(first.took, runs.Took[0]), append(last.took, runs.Took[len(runs.Took)-1])
	return nil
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
