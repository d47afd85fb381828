package main

// The runner has to start in any image, whatever C library that has. These
// flags make a plain `go build` link it statically.
//
// Some of glibc's functions load shared libraries even then, which would be the
// image's. The linker sends calls of those to static.c instead.

// #cgo LDFLAGS: -static -Wl,--wrap=dlopen -Wl,--wrap=getaddrinfo
// #cgo LDFLAGS: -Wl,--wrap=getpwnam_r -Wl,--wrap=getpwuid_r
// #cgo LDFLAGS: -Wl,--wrap=getgrnam_r -Wl,--wrap=getgrgid_r -Wl,--wrap=getgrouplist
import "C"
