// Package docs tests that the manual's links lead somewhere. It needs no Docker.
package docs
