package main

// The runner has to start in any image, whatever C library that has. These
// flags make a plain `go build` link it statically.

// #cgo LDFLAGS: -static
import "C"
