package imagebuild

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/docker"
)

// pullReportEvery is the least time between two lines about one pull.
const pullReportEvery = 3 * time.Second

// Pull fetches an image from its registry with the user's Docker credentials,
// and writes a few plain lines to progress as it goes.
func Pull(ctx context.Context, client *docker.Client, name string, progress io.Writer) error {
	start := time.Now()
	fmt.Fprintf(progress, "Pulling image %s\n", name)
	err := client.PullImage(ctx, name, pullReporter(progress))
	if err != nil {
		return fmt.Errorf("can't pull image %s: %w", name, err)
	}
	fmt.Fprintf(progress, "Pulled image %s in %s\n", name, time.Since(start).Round(time.Second))
	return nil
}

// pullReporter returns a function that writes a line now and then, if there is news.
func pullReporter(w io.Writer) func(docker.PullProgress) {
	var last docker.PullProgress
	lastTime := time.Now()
	return func(p docker.PullProgress) {
		if p == last || time.Since(lastTime) < pullReportEvery {
			return
		}
		last, lastTime = p, time.Now()
		fmt.Fprintf(w, "  %s downloaded, %d of %d layers ready\n", size.Format(p.Downloaded), p.Done, p.Layers)
	}
}
