package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/berth/berth/coordinator"
)

// repairSection is ten lines of Markdown that break a template literal.
const repairSection = "## Usage\n\nCall `start()`, then `stop()`.\n\n```js\n" +
	"const url = `/items/${id}`;\nconsole.log(`got ${url}\\n`);\n```\n\n- `--port`: where to listen\n"

// repair times scripts that run only once their template literal is repaired.
func (b *bench) repair(ctx context.Context) error {
	short := &work{times: 5, run: b.repairing(ctx, 1_000)}
	long := &work{times: 2, run: b.repairing(ctx, 10_000)}
	if err := measure(short, long); err != nil {
		return err
	}
	b.report.atMost("Repair of 10,000 lines", long, "1,000 lines", short, 15)
	return nil
}

// repairing returns work that has a literal of so many lines repaired, and checks its length.
func (b *bench) repairing(ctx context.Context, lines int) func() error {
	content := strings.Repeat(repairSection, lines/strings.Count(repairSection, "\n"))
	job := coordinator.Job{Script: "const doc = `" + content + "`;\nreturn doc.length"}
	want := fmt.Sprintf("]\n%d", len(content))
	return func() error {
		result, err := b.session.Execute(ctx, job)
		if err == nil && (result.Status != coordinator.StatusOK || !strings.HasSuffix(result.Output, want)) {
			err = fmt.Errorf("a script of %d lines gave %s, %.300q; want it to end in %q", lines, result.Status, result.Output, want)
		}
		return err
	}
}
