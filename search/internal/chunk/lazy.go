package chunk

import (
	"regexp"
	"sync"
)

// lazy compiles an expression at its first use. Every process of the runner
// initialises this package, and few of them search.
func lazy(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
