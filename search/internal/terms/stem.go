package terms

import "bytes"

// minStem is the least that taking an ending off may leave.
const minStem = 3

// stem reduces a lower-case word, in place, to what its English inflections
// share: schedule, schedules, scheduled, scheduling and scheduler all give
// "schedul". A stem need not be a word.
func stem(w []byte) []byte {
	if len(w) < minStem {
		return w
	}
	if !ends(w, "ss") && !ends(w, "us") && !ends(w, "is") {
		w = cut(w, "s", minStem)
	}
	whole := len(w)
	if !ends(w, "eed") {
		w = cut(cut(w, "ed", minStem), "ing", minStem)
	}
	w = cut(w, "er", minStem+1)
	if ends(w, "tion") || ends(w, "ssion") {
		w = cut(w, "ion", minStem+2)
	}
	if len(w) == whole {
		w = cut(w, "e", minStem)
	}
	switch last := len(w) - 1; {
	case w[last] == 'y' && !bytes.ContainsAny(w[last-1:last], "aeou"):
		w[last] = 'i'
	case last >= minStem && w[last] == w[last-1] && bytes.IndexByte([]byte("bdglmnprt"), w[last]) >= 0:
		w = cut(w[:last], "ed", minStem) // as in stopped, and in embedded, which must meet embed
	}
	return w
}

func ends(w []byte, ending string) bool {
	return len(w) >= len(ending) && string(w[len(w)-len(ending):]) == ending
}

// cut takes ending off w if that leaves at least keep bytes, with a vowel among them.
func cut(w []byte, ending string, keep int) []byte {
	rest := len(w) - len(ending)
	if rest < keep || !ends(w, ending) || len(ending) > 1 && !bytes.ContainsAny(w[:rest], "aeiouy") {
		return w
	}
	return w[:rest]
}
