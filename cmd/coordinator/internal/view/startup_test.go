package view

import (
	"os"
	"os/exec"
	"testing"
)

// BenchmarkStartUp measures a program that imports the package and does nothing.
// Libraries that build tables in init show up here: go-runewidth v0.0.27, which
// the ansi package imports, adds 26 ms.
func BenchmarkStartUp(b *testing.B) {
	self, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if err := exec.Command(self, "-test.run=^$").Run(); err != nil {
			b.Fatal(err)
		}
	}
}
