package allow

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Refusal is the error for a target that the rules don't allow. No connection
// was attempted.
type Refusal struct { //nolint:errname // the noun already says that it is an error
	// Target is what was asked for.
	Target Target

	addr netip.Addr // the restricted address, if one was the cause
}

// Error is one line that names the target and the flag that would allow it.
func (r *Refusal) Error() string {
	switch {
	case !r.addr.IsValid():
		return fmt.Sprintf("%s is not on the allow-list; the operator can allow it with %s%s",
			r.Target, flagFor(r.Target), setHint(r.Target))
	case isAddress(r.Target.Host):
		return fmt.Sprintf("%s is %s and is not on the allow-list; the operator can allow it with %s",
			r.Target, restriction(r.addr), flagFor(r.Target))
	}
	return fmt.Sprintf("%s resolves to %s, %s; the operator can allow it with both %s and %s",
		r.Target, r.addr, restriction(r.addr),
		flagFor(r.Target), flagFor(Target{Host: r.addr.String(), Port: r.Target.Port}))
}

// flagFor returns the flag that allows t, ready to paste into a shell.
func flagFor(t Target) string {
	const flag = "--allow-host "
	_, namesSet := sets[t.Host]
	switch {
	case strings.Contains(t.Host, ":"):
		return flag + "'" + t.String() + "'"
	case isWebPort(t.Port) && !isAddress(t.Host) && !namesSet:
		return flag + t.Host
	}
	return flag + t.String()
}

// setHint names the smallest set that has t, if any does.
func setHint(t Target) string {
	names := setNames()
	slices.SortStableFunc(names, func(a, b string) int { return len(sets[a]) - len(sets[b]) })
	for _, name := range names {
		if matchesAny(sets[name], t) {
			return " or, for its whole set, --allow-host @" + name
		}
		folder := foldersOf(sets[name])[t]
		if folder != "" {
			return fmt.Sprintf(" or, for only the downloads in %s, --allow-host @%s", folder, name)
		}
	}
	return ""
}
