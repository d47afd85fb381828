package index

import (
	"slices"
	"strings"
	"testing"
)

func TestQueryTerms(t *testing.T) {
	for text, want := range map[string]string{
		"maxWait max_wait MAX_WAIT": "max wait maxwait",
		"HTTPPath":                  "http path httppath",
		"loadURLs":                  "load url loadurl",
		"sha256Sum":                 "sha 256 sum sha256sum",
		"__init__":                  "init",
		"where is the lock?":        "lock",
		"for if":                    "for if",
		"ΟΔΌΣ οδός":                 "οδόσ",
		"ｌｏｃｋ cafe\u0301":           "lock café",
		"новыйФайл":                 "новый файл новыйфайл",
		"tcp连接池":                    "tcp 连 接 连接 池 接池",
		strings.Repeat("x", 200):    "",
	} {
		if got := queryTerms(text); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("Query(%q) = %q, want %s", text, got, want)
		}
	}
}

func TestInflectionsMeet(t *testing.T) {
	families := []string{
		"retry retries retried retrying", "schedule schedules scheduled scheduling scheduler",
		"stop stops stopped stopping", "cancel canceled cancelled", "class classes", "status statuses",
		"connect connected connection connections", "validate validation", "add added adds", "key keys", "try tries tried",
		"parse parser parsing", "use uses", "user users", "string strings", "str", "embed embedded embedding",
	}
	seen := map[string]string{}
	for _, family := range families {
		got := queryTerms(family)
		if len(got) != 1 || seen[got[0]] != "" {
			t.Errorf("%q gives %q, want one stem of its own", family, got)
		}
		seen[got[0]] = family
	}
}

func FuzzTerms(f *testing.F) {
	f.Add("HTTPServer URLs retry_count2 embedded ﬁles 検索ー \xff")
	f.Fuzz(func(t *testing.T, text string) {
		for term := range allTerms(text) {
			if len(term) == 0 || len(term) > maxTerm {
				t.Fatalf("got the term %q", term)
			}
		}
		var keywords keywordIndex
		keywords.Add(new(analyzer).Analyze("", "", text))
		if found := keywords.Scores(text)[0] > 0; found != (len(queryTerms(text)) > 0) {
			t.Errorf("the text finds itself: %t", found)
		}
	})
}
