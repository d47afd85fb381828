// Package completion owns what Tab does in a shell. A short script for each
// shell hands the words of the line to the program, which answers from its
// table of commands alone: it runs no action, and reads and writes no file.
package completion

import "embed"

// Arg is the first argument of a script's call. The words to complete follow.
const Arg = "__complete"

//go:embed coordinator.bash coordinator.zsh coordinator.fish
var scripts embed.FS

// Script returns the script for a shell, if there is one.
func Script(shell string) (string, bool) {
	script, err := scripts.ReadFile("coordinator." + shell)
	return string(script), err == nil
}
