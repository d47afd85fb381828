// Command runner is PID 1 of every Berth sandbox. The coordinator mounts it
// into each container; by hand, it only answers --version.
//
//go:debug netdns=go
package main

import (
	"fmt"
	"os"

	"github.com/berth/berth/internal/version"
	"github.com/berth/berth/runner"
)

func main() {
	if len(os.Args) == 2 && (os.Args[1] == "--version" || os.Args[1] == "-version") {
		fmt.Println(version.Line("runner"))
		return
	}
	if err := runner.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "runner:", err)
		os.Exit(2)
	}
}
