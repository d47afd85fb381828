// Package auth owns log-ins to the services that take a subscription rather
// than a key: getting one by device code, storing it, and keeping it fresh.
//
// No error of this package holds a token, and what it passes on from a server
// is safe to print. An error that may pass, such as a network's, has a method
// Temporary that returns true.
package auth

import (
	"errors"
	"fmt"
	"strings"
)

const maxToken = 16 << 10

// A Service is something to log in to.
type Service string

// The services.
const (
	Codex   Service = "codex"   // a ChatGPT subscription
	Copilot Service = "copilot" // GitHub Copilot
)

// ParseService returns the service of a name, in any letter case.
func ParseService(name string) (Service, error) {
	service := Service(strings.ToLower(strings.TrimSpace(name)))
	return service, service.check()
}

func (s Service) check() error {
	if _, ok := protocols[s]; !ok {
		return fmt.Errorf("there is no log-in for %q: choose codex or copilot", string(s))
	}
	return nil
}

// needsLogin adds the remedy to a failure that trying again won't mend.
func (s Service) needsLogin(cause error) error {
	return fmt.Errorf("%w: run `coordinator login %s`", cause, s)
}

// ParseToken returns a pasted token without the space around it, or an error
// if it could not be sent in a header.
func ParseToken(text string) (string, error) {
	token := strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	switch {
	case token == "":
		return "", errors.New("the token is empty")
	case len(token) > maxToken:
		return "", errors.New("the token is over 16 KiB")
	case !isWord(token):
		return "", errors.New("the token must be one word of printable ASCII")
	}
	return token, nil
}

func isWord(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}

// A temporaryError is a failure that may pass by itself.
type temporaryError struct{ error }

func (temporaryError) Temporary() bool { return true }

func (e temporaryError) Unwrap() error { return e.error }

func isTemporary(err error) bool {
	_, ok := errors.AsType[temporaryError](err)
	return ok
}
