package view

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/provider"
)

// join puts the parts that aren't empty on one line.
func join(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part = plain.Line(part); part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, separator)
}

// labelled names a value, if there is one.
func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + " " + value
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(n) + " " + noun
}

// grouped writes n with commas between the thousands.
func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

// tokens describes usage. It is empty if the provider counted nothing.
func tokens(u provider.Usage) string {
	if u == (provider.Usage{}) {
		return ""
	}
	in := count(u.InputTokens, "token") + " in"
	if u.CachedTokens > 0 {
		in += " (" + grouped(u.CachedTokens) + " cached)"
	}
	return in + ", " + grouped(u.OutputTokens) + " out"
}

func size(bytes int) string {
	switch {
	case bytes < 1<<10:
		return fmt.Sprintf("%d B", bytes)
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func duration(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return "<1ms"
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// elapsed describes the time between two events. It is empty if that is unknown.
func elapsed(from, to time.Time) string {
	if from.IsZero() || to.Before(from) {
		return ""
	}
	return duration(to.Sub(from))
}

func addUsage(total *provider.Usage, turn provider.Usage) {
	total.InputTokens += turn.InputTokens
	total.OutputTokens += turn.OutputTokens
	total.CachedTokens += turn.CachedTokens
}
