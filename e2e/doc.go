// Package e2e holds the black-box tests: they use Berth's programs and its
// exported API as a user would, against real Docker.
package e2e
