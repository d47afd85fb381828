package allow

import (
	"fmt"
	"slices"
)

// Check returns what is wrong with one rule, as [New] takes them, if anything is.
func Check(text string) error {
	if _, err := parseRule(text); err != nil {
		return fmt.Errorf("host %.300q: %w", withoutCredentials(text), err)
	}
	return nil
}

// Covers reports whether a list of rules allows all that one more rule does. A
// malformed rule covers nothing, and nothing covers it.
func Covers(list []string, text string) bool {
	wanted, err := parseRule(text)
	if err != nil {
		return false
	}
	held := parseValid(list)
	for _, w := range wanted {
		if slices.Contains(held, w) { // nothing else shows that a folder is held
			continue
		}
		ports := []uint16{w.port}
		if w.port == 0 {
			ports = []uint16{80, 443}
		}
		for _, port := range ports {
			// Only a wildcard can hold all the names below another.
			t := Target{Host: w.host, Port: port}
			if w.wildcard {
				t.Host = "*." + w.host
			}
			if !matchesAny(held, t) {
				return false
			}
		}
	}
	return true
}

// Reaches reports whether a list of rules allows a secret's host, which is
// "host", for HTTPS, or "host:port".
func Reaches(list []string, host string) bool {
	t, err := ParseTarget(host, 443)
	return err == nil && Covers(list, t.String())
}

func parseValid(list []string) []rule {
	var rules []rule
	for _, text := range list {
		parsed, _ := parseRule(text) // none, if it is malformed
		rules = append(rules, parsed...)
	}
	return rules
}
