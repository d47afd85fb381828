package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/size"
)

const byteOrderMark = "\ufeff"

// maxInput is the highest --script-limit.
const maxInput = 16 * size.MiB

// readText returns the text of a file, or of standard input for "-", in
// whatever encoding it was saved. It gives up when ctx ends, so that Ctrl-C
// works while it waits for a terminal or a pipe.
func readText(ctx context.Context, path string) (string, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = readBytes(path)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err() // the program exits, and takes the reader with it
	case err := <-done:
		if err != nil {
			return "", err
		}
	}

	if path == "-" {
		path = "standard input"
	}
	if len(data) > maxInput {
		return "", fmt.Errorf("%s is over %s", path, size.Format(maxInput))
	}
	text, _, ok := charset.Decode(data)
	if !ok {
		return "", fmt.Errorf("%s is not text", path)
	}
	return text, nil
}

func readBytes(path string) ([]byte, error) {
	f := os.Stdin
	if path != "-" {
		var err error
		if f, err = os.Open(path); err != nil {
			return nil, err
		}
		defer f.Close()
	}
	return io.ReadAll(io.LimitReader(f, maxInput+1))
}
