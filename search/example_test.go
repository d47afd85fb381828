package search_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing/fstest"

	"github.com/berth/berth/search"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	root := filepath.Join(dir, "project")
	err = os.CopyFS(root, fstest.MapFS{
		"queue.py":  {Data: []byte("def schedule_retry(job):\n    timer.after(job.backoff, job.run)\n")},
		"config.py": {Data: []byte("def load_config(path):\n    return parse(open(path))\n")},
	})
	if err != nil {
		panic(err)
	}

	ctx := context.Background()
	index, err := search.Open(ctx, root, filepath.Join(dir, "index.db"))
	if err != nil {
		panic(err)
	}
	defer index.Close()
	result, err := index.Search(ctx, search.Query{Text: "where are retries scheduled?"})
	if err != nil {
		panic(err)
	}
	for _, hit := range result.Hits {
		fmt.Printf("%s:%d-%d %s\n", hit.Path, hit.StartLine, hit.EndLine, hit.Name)
	}
	fmt.Println(result.Note)
	// Output:
	// queue.py:1-2 schedule_retry
	// ranked by keywords only: no embedding model is set
}
