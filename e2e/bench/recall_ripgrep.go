package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// matchesFile is hidden, so that ripgrep doesn't search it.
const matchesFile = ".matches"

var (
	keyword   = regexp.MustCompile(`\w{3,}`)
	stopWords = strings.Fields("all also and any are been but can does each for from has have into its may must not only " +
		"otherwise reports returns should such than that the their then there this used was were when whether which will with would")
)

// keywordsOf returns the words that someone would grep for, the longest first,
// since ripgrep takes the first that matches.
func keywordsOf(query string) []string {
	words := slices.DeleteFunc(keyword.FindAllString(strings.ToLower(query), -1), func(word string) bool { return slices.Contains(stopWords, word) })
	slices.SortFunc(words, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	return slices.Compact(words)
}

// A match is a keyword on a line.
type match struct {
	path, word string
	line       int
}

// askRipgrep is the baseline: ripgrep finds a question's keywords in any case,
// also inside identifiers, and the best windows of the given lines are its hits.
func (c corpus) askRipgrep(ctx context.Context, questions []question, lines int) (t tally, err error) {
	count, err := c.bash(ctx, "rg --no-filename -c '' . | awk '{n += $1} END {printf \"%d\", n}'")
	if err != nil {
		return t, err
	}
	total, err := strconv.Atoi(count)
	if err != nil {
		return t, err
	}
	for _, q := range questions {
		for wording, query := range q.wordings {
			matches, err := c.grep(ctx, keywordsOf(query))
			if err != nil {
				return t, err
			}
			t.add(wording, q, bestWindows(matches, max(lines, 2), total))
		}
	}
	return t, nil
}

func (c corpus) grep(ctx context.Context, words []string) (matches []match, err error) {
	if len(words) == 0 {
		return nil, nil
	}
	command := fmt.Sprintf("rg --null --no-heading -ino '%s' . >%s; (($? < 2))", strings.Join(words, "|"), matchesFile)
	if _, err := c.bash(ctx, command); err != nil {
		return nil, err
	}
	out, err := os.ReadFile(filepath.Join(c.dir, matchesFile))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(out)) {
		path, rest, _ := strings.Cut(strings.TrimPrefix(line, "./"), "\x00")
		digits, word, _ := strings.Cut(strings.TrimSuffix(rest, "\n"), ":")
		number, err := strconv.Atoi(digits)
		if err != nil {
			return nil, fmt.Errorf("ripgrep printed %q", line)
		}
		matches = append(matches, match{path, strings.ToLower(word), number})
	}
	return matches, nil
}

// bestWindows ranks windows that overlap by half, in a tree of total lines. Each
// different keyword in one adds to its score, and a rare one adds more.
func bestWindows(matches []match, lines, total int) (best []span) {
	step := lines / 2
	windows := map[string]map[span]bool{} // by keyword
	for _, m := range matches {
		if windows[m.word] == nil {
			windows[m.word] = map[span]bool{}
		}
		start := (m.line-1)/step*step + 1
		for _, start := range []int{start, max(start-step, 1)} {
			windows[m.word][span{m.path, start, start + lines - 1}] = true
		}
	}
	scores := map[span]float64{}
	for _, word := range slices.Sorted(maps.Keys(windows)) {
		rarity := math.Log(1 + float64(total/step)/float64(len(windows[word])))
		for window := range windows[word] {
			scores[window] += rarity
		}
	}
	type ranked struct {
		span
		score float64
	}
	all := make([]ranked, 0, len(scores))
	for window, score := range scores {
		all = append(all, ranked{window, score})
	}
	slices.SortFunc(all, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(a.path, b.path), a.start-b.start)
	})
	for _, window := range all {
		if len(best) < recallAt && !slices.ContainsFunc(best, window.overlaps) {
			best = append(best, window.span)
		}
	}
	return best
}
