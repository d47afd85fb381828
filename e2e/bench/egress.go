package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/berth/berth/coordinator"
)

const downloadSize int = 200 * megabyte

// serveDownload sends downloadSize bytes without holding them.
func serveDownload(w http.ResponseWriter, _ *http.Request) {
	chunk := make([]byte, downloadSize/1000)
	w.Header().Set("Content-Length", strconv.Itoa(downloadSize))
	for range downloadSize / len(chunk) {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

// egress measures a download through the proxy, both as a plain request and
// in a tunnel as HTTPS would be, and the memory that it takes.
func (b *bench) egress(ctx context.Context) error {
	const curl = "curl -fsS -o /dev/null -w %{size_download} "
	size := strconv.Itoa(downloadSize)
	direct := &work{times: 1, run: func() error {
		out, err := exec.CommandContext(ctx, "curl", append(strings.Fields(curl)[1:], "--noproxy", "*", b.downloadURL)...).CombinedOutput()
		if err == nil && string(out) != size {
			err = fmt.Errorf("curl fetched %s bytes, want %s", out, size)
		}
		return err
	}}
	proxied := func(flags string) *work {
		job := coordinator.Job{Script: "return bash(text.command)", Text: map[string]string{"command": curl + flags + b.downloadURL}}
		return &work{times: 1, run: b.script(ctx, job, size)}
	}
	plain, tunnel := proxied(""), proxied("--proxytunnel ")

	// This forgets the peak of earlier groups. The runner's can't be reset from
	// here, so after other groups its figure is an upper bound.
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		return err
	}
	before, err := b.processes(ctx)
	if err != nil {
		return err
	}
	if err := measure(direct, plain, tunnel); err != nil {
		return err
	}
	b.report.atMost("200 MB through the proxy: HTTP", plain, "direct", direct, 3)
	b.report.atMost("200 MB through the proxy: CONNECT", tunnel, "direct", direct, 3)
	after, err := b.processes(ctx)
	if err != nil {
		return err
	}
	for i, name := range []string{"coordinator", "runner"} {
		idle, peak := field(before[i], "VmRSS")*1024, field(after[i], "VmHWM")*1024
		b.report.rows = append(b.report.rows, row{
			"200 MB through the proxy: " + name, fmt.Sprintf("peak %.1f MB", peak/megabyte), fmt.Sprintf("idle %.1f MB", idle/megabyte),
			fmt.Sprintf("%.1f MB more", (peak-idle)/megabyte), "under 32", peak-idle < maxAddedMemory,
		})
	}
	return nil
}
