package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/pkoukk/tiktoken-go"
	loader "github.com/pkoukk/tiktoken-go-loader"

	"github.com/berth/berth/internal/fakemodel"
)

// prompt counts the tokens of the system prompt that `coordinator run` sends by
// default, in OpenAI's o200k_base encoding.
func (b *bench) prompt(ctx context.Context) error {
	server := fakemodel.Start(fakemodel.Script(`await taskComplete("done")`))
	defer server.Close()
	run := exec.CommandContext(ctx, filepath.Join(b.bin, "coordinator"), "run",
		"--data-dir", b.dataDir(), "-C", b.workspace, "--base-url", server.URL(), "--model", "stand-in", "Do nothing.")
	run.Env = append(run.Environ(), "HOME="+b.dir, "XDG_CONFIG_HOME="+b.dir) // without the user's own agents and skills
	if out, err := run.CombinedOutput(); err != nil {
		return fmt.Errorf("coordinator run: %w: %s", err, out)
	}

	tiktoken.SetBpeLoader(loader.NewOfflineLoader())
	encoding, err := tiktoken.GetEncoding(tiktoken.MODEL_O200K_BASE)
	if err != nil {
		return err
	}
	system := server.Requests()[0].Messages[0].Content
	b.report.note("The system prompt", fmt.Sprintf("%d tokens, %d bytes", len(encoding.EncodeOrdinary(system)), len(system)))
	return nil
}
