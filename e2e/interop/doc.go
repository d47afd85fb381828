// Package interop tests Berth against other people's toolchains, package
// managers and servers. Its tests have the build tag interop, and `make interop`
// runs them. They reach only loopback servers that they start.
package interop
