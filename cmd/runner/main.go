// Command runner is PID 1 of every Berth sandbox. The coordinator mounts it
// into each container; it is not for running by hand.
//
//go:debug netdns=go
package main

import (
	"fmt"
	"os"

	"github.com/berth/berth/runner"
)

func main() {
	if err := runner.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "runner:", err)
		os.Exit(2)
	}
}
