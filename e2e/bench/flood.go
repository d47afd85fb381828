package main

import (
	"context"

	"github.com/berth/berth/coordinator"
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
