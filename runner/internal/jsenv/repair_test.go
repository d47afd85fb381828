package jsenv

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/runner/internal/repair"
)

// ticks lets these tests write a backtick as ´.
var ticks = strings.NewReplacer("´", "`").Replace

// saved returns the strings that a script passes to save, however they are wrapped.
func saved(source string) ([]string, error) {
	out, err := evaluate(`const all = [], save = (...args) => args.flat().forEach(a => all.push(a.content ?? a));` +
		source + "\nreturn JSON.stringify(all)")
	if err != nil {
		return nil, err
	}
	var all []string
	if err := json.Unmarshal([]byte(out), &all); err != nil {
		return []string{out}, nil //nolint:nilerr // what the script threw is a wrong result, not a refusal
	}
	return all, nil
}

func TestRepairs(t *testing.T) {
	for source, want := range map[string]string{
		`save(´a ´b´ c´); save(´d ´e´ f´)`:                         `a ´b´ c|d ´e´ f`,
		`save(´f(´${z ? ´´ : ´b´}´);´)`:                            `f(´${z ? ´´ : ´b´}´);`,
		`save(´a ´ b´); save(´c ´ d´)`:                             `a ´ b|c ´ d`,
		`save(´a ´b´); save(´c´ d´)`:                               `a ´b|c´ d`,
		`save(´´a´ b´.trim(), ´c ´d´´)`:                            `´a´ b|c ´d´`,
		`save(´a \\´b\\´ c´)`:                                      `a ´b´ c`,
		`save(´\´a\´ and ´b´ and \´c´ d´)`:                         `´a´ and ´b´ and ´c´ d`,
		`save(´C:\users\new´)`:                                     `C:\users\new`,
		`save(´echo ${HOME:-/} ${USER}´)`:                          `echo ${HOME:-/} ${USER}`,
		`save(´# A\n\nUse ´b´.\n´)`:                                "# A\n\nUse ´b´.\n",
		`save(´say("a\n") // ´b´ c´)`:                              `say("a\n") // ´b´ c`,
		`save(´\´a\´ ´b´ is /\\d/´)`:                               `´a´ ´b´ is /\d/`,
		`save(String.raw´a\\ ´b´ ${c}\n´)`:                         `a\\ ´b´ ${c}\n`,
		`const v = 2; save(´v${v} has ´a´ b´, ´${v}´)`:             `v2 has ´a´ b|2`,
		`const v = 2; save(´Run ´get ${v}´ now´)`:                  `Run ´get 2´ now`,
		`const v = [1]; save(´´a´ b ${v.map(i => ´<${i}>´)}´)`:     `´a´ b <1>`,
		`const v = "2"; save(v, ´f = v => ´${v}´;´)`:               `2|f = v => ´${v}´;`,
		`const v: string = ´a ´b´ c´; save(´x = ´ + v + ´;´)`:      `x = a ´b´ c;`,
		"save(´a\r\n´b´ c\r\n´) // it's ´\r\n":                     "a\n´b´ c\n",
		"save(´a\n´´´\n´, ´b\n´´´\n´)":                             "a\n´´´\n|b\n´´´\n",
		"save(´´´´js\na b\n´´´´); save(´´´´js\nc d\n´´´´, ´\\1´);": "´´´js\na b\n´´´|´´´js\nc d\n´´´|\\1",
	} {
		if got, err := saved(ticks(source)); strings.Join(got, "|") != ticks(want) || err != nil {
			t.Errorf("%s gives %q, %v; want %q", source, got, err, want)
		}
	}
}

func TestWhatARepairedLiteralHolds(t *testing.T) {
	const globals = `Object.assign(globalThis, {readFile: p => p + '!', text: {body: 'B'}, crypto: {randomUUID: () => 'id'}});`
	for _, c := range []struct {
		code, literal, want string
		kept                int
	}{
		{"", "Use ´x´.\n${await readFile('v.txt')}", "Use ´x´.\nv.txt!", 0},
		{"", "Use ´x´.\n${text['body']} ${text.body}", "Use ´x´.\nB B", 0},
		{"", "Run ´x´.\n${crypto.randomUUID()}\n${'='.repeat(5)}", "Run ´x´.\nid\n=====", 0},
		{"", "Run ´x´ now ${'a b'.toUpperCase()} ${JSON.stringify({k: 1})}", `Run ´x´ now A B {"k":1}`, 0},
		{"", "Run ´x´ as\n${python} ${1} ${URL}", "Run ´x´ as\n${python} ${1} ${URL}", 2},
		{"", "f(´at ${Date.now()}´);", "f(´at ${Date.now()}´);", 1},
		{"", "f = text => ´a ${text.length}´;", "f = text => ´a ${text.length}´;", 1},
		{"const out = 1; out;", "f = (a, out) => ´a ${out}´;", "f = (a, out) => ´a ${out}´;", 1},
		{"const out = 1; out;", "function f(out) {\nreturn ´a ${out}´; }", "function f(out) {\nreturn ´a ${out}´; }", 2},
		{"", "Costs \\$5, see ´x´.\nNext", "Costs $5, see ´x´.\nNext", 0},
		{"", "See ´x´ for \\d\\$\n\"\\u00e9\"", "See ´x´ for \\d\\$\n\"\\u00e9\"", 0},
	} {
		source := ticks(globals + c.code + "save(´" + c.literal + "´)")
		if got, err := saved(source); err != nil || !slices.Equal(got, []string{ticks(c.want)}) {
			t.Errorf("%q gives %q, %v; want %q", c.literal, got, err, c.want)
		} else if program, _ := Compile(source); len(program.Repaired) != 1 || program.Repaired[0].Kept != c.kept {
			t.Errorf("%q is repaired as %+v, want text kept at line %d", c.literal, program.Repaired, c.kept)
		}
	}
}

func TestRepairKeepsLines(t *testing.T) {
	source := ticks("const a = ´x\n´y´ z\n´;\nconst b = ´fine´, c = ´\\1´;\nreturn new Error().stack")
	program, err := Compile(source)
	if want := []repair.Lines{{First: 1, Last: 3}, {First: 4, Last: 4}}; err != nil || !slices.Equal(program.Repaired, want) {
		t.Errorf("repaired %v (%v), want %v", program.Repaired, err, want)
	}
	if stack, err := evaluate(source); !strings.Contains(stack, ScriptName+":5") {
		t.Errorf("the stack is %q (%v), want line 5", stack, err)
	}
}

func TestTwoReadingsAreRefused(t *testing.T) {
	for source, line := range map[string]int{
		"1\nlet a = ´a ´b´; a = ´c´ d´":                                           2,
		"const v = 2; save(v)\nsave(´x\nlog(´a ${v}´)´)":                          3,
		"save(´a ´b´ c\n\"\\\\n\"´)":                                              2,
		"const out = 1; save(out)\nsave(´Of ´run(out)´ is:\n´´´\n${out}\n´´´\n´)": 4,
		"save(´Use ´x´ as\n´´´\n${await readFile('v')}\n´´´\n´)":                  3,
		"save(´Use ´x´ as\n${await readFile('v'}´)":                               2,
		"save(´Use ´x´ as\n${await lookUp('v')}´)":                                2,
		"save(´Use ´x´ as\n${'='.repeat(5)} ${HOME}´)":                            2,
		"save(´Use ´x´ as\n${1+\"$@\"}´)":                                         2,
		"save(´Use ´x´ \\u2014 \"caf\\u00e9\"\nNext´)":                            1,
		"save(´Use ´x´ as\n\\u2014 \\d´)":                                         2,
		"save(´Use ´x´ as\n\"caf\\u00e9\"´)":                                      2,
		"save(´Use ´x´ as\necho \"\\$HOME\"´)":                                    2,
		"save(´a ´b´ c\nd\\n´)":                                                   2,
		"const a = ´x = ´y´;\nconst b = ´z´;\n´;\nsave(a, b)":                     1,
		"const dir = 'a'; save(dir, ´cd ${dir}; ´pwd´ ${OLDPWD}´)\n":              1,
	} {
		_, err := Compile(ticks(source))
		if got, ok := errors.AsType[*repair.AmbiguityError](err); !ok || got.Line != line {
			t.Errorf("%q gives %v, want doubt about line %d", source, err, line)
		}
	}
}

func TestOtherMistakesAreNotRepaired(t *testing.T) {
	for _, source := range []string{
		"save(´a´); f(; save(´b´)",
		"save(´a ´); f(; save(´ b´)",
		"save(´a´;\nsave(´b´)",
		"save(´a);\nsave(´b´)",
		"save(´a´);\nsave(b´)",
		"save({a: ´x´ b: ´y´})",
		"save({a: ´x´\n b: ´y´})",
		"save(´a ´b´ c´);\nlet = = 1;\nsave(´d ´e´ f´)",
		"save(´a ´b´ c´)\nif (1 {}\nsave(´\nd ´e´ f´)",
		"const a = ´x:´\nf(]\nconst b = ´\ny´",
		"save(´a = ´x´); save(´y´;´)",
		"save(´${1 +}´)",
		"save(´${a b}´)",
		"const a = 1; save(´${a´)",
	} {
		if program, err := Compile(ticks(source)); err == nil {
			t.Errorf("%q is repaired at %v", source, program.Repaired)
		}
	}
}

func TestHostileScriptsAreRefused(t *testing.T) {
	repeats := 20_000
	if testing.Short() {
		repeats = 2000
	}
	for _, unit := range []string{"´", "´${", "´ /*", "´ //´", "´,(´", "\\", "´+'´'", "´a ´b´ c´,"} {
		if _, _, err := repair.Script(ticks("f(´" + strings.Repeat(unit, repeats))); err == nil {
			t.Errorf("many of %q are repaired", unit)
		}
	}
}

// shapes are the places where a literal stands. %[2]d makes a name unique.
var shapes = []string{
	"await save(%[1]s);",
	"await save({ path: 'f%[2]d.md', content: %[1]s })",
	"await save({\n  content: %[1]s,\n  path: ´f${%[2]d}´,\n});",
	"const doc%[2]d = %[1]s;\nawait save(doc%[2]d);",
	"let doc%[2]d = %[1]s\nsave(doc%[2]d)",
	"for (const item of [\n  %[1]s,\n]) save(item);",
	"function make%[2]d() {\n  return %[1]s;\n}\nsave(make%[2]d()); // it's saved",
	"try {\n  await save(%[1]s.slice(0));\n} catch (e) {\n  throw new Error(´failed: ${e}´);\n}",
	"const doc%[2]d: string = true ? %[1]s : '´'; save(doc%[2]d);",
}

// generate returns a script that saves some of the contents, and what it should save.
func generate(random *rand.Rand, contents []string, escapes bool) (source string, want []string) {
	for i := range 1 + random.IntN(3) {
		content := contents[random.IntN(len(contents))]
		written := content
		switch style := random.IntN(8); {
		case escapes && style == 0:
			written = strings.ReplaceAll(content, "`", "\\\\`")
		case escapes && style == 1:
			half := strings.LastIndex(content[:len(content)/2], "\n") + 1
			written = strings.ReplaceAll(content[:half], "`", "\\`") + content[half:]
		}
		source += fmt.Sprintf(ticks(shapes[random.IntN(len(shapes))]), "`"+written+"`", i) + "\n"
		want = append(want, content)
		if random.IntN(3) == 0 {
			source += fmt.Sprintf(ticks("const k%d = 7; save(´\\t${k%[1]d} ${[1].map(x => ´<${x}>´)}´);\n"), i)
			want = append(want, "\t7 <1>")
		}
	}
	if random.IntN(6) == 0 {
		source = strings.ReplaceAll(source, "\n", "\r\n")
	}
	return source, want
}

// writtenContents returns the samples in testdata, alone and joined, up to a thousand lines and more.
func writtenContents(t *testing.T, random *rand.Rand) []string {
	t.Helper()
	data, err := os.ReadFile("testdata/contents.txt")
	if err != nil {
		t.Fatal(err)
	}
	samples := strings.Split(string(data), "\n====\n")
	contents := slices.Clone(samples)
	for _, n := range []int{1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 5, 5, 10, 10, 250, 250} {
		var joined strings.Builder
		for range n {
			joined.WriteString(samples[random.IntN(len(samples))] + "\n\n")
		}
		contents = append(contents, joined.String())
	}
	return contents
}

// goContents returns whole files of Go and Markdown from the Go distribution.
func goContents(t *testing.T) []string {
	t.Helper()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	var contents []string
	files := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	err = fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, err error) error {
		if !strings.HasSuffix(path, ".md") && (!strings.HasSuffix(path, ".go") || !strings.HasPrefix(path, "cmd/go/")) {
			return err
		}
		data, err := fs.ReadFile(files, path)
		// A file's own backslash before a backtick can't be told from an escape.
		text := string(data)
		if len(text) < 60_000 && strings.Contains(text, "`") && !strings.Contains(text, "\\`") && !strings.Contains(text, "\r") {
			contents = append(contents, text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return contents
}

func TestNineInTenAreRepairedAndNoneWrongly(t *testing.T) {
	random := rand.New(rand.NewPCG(74, 20))
	for _, c := range []struct {
		name     string
		contents []string
		scripts  int
		escapes  bool
	}{
		{"samples", writtenContents(t, random), 1000, true},
		{"files of Go", goContents(t), 300, false},
	} {
		if testing.Short() {
			c.scripts /= 20
		}
		broken, repaired := 0, 0
		for range c.scripts {
			source, want := generate(random, c.contents, c.escapes)
			if _, err := parseScript(source); err == nil {
				continue
			}
			broken++
			if _, err := Compile(source); err != nil {
				continue
			}
			got, err := saved(source)
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("%s: %.300q is repaired wrongly (%v): %s", c.name, source, err, difference(got, want))
				continue
			}
			repaired++
		}
		t.Logf("%s: %d of %d repaired (%.1f%%)", c.name, repaired, broken, 100*float64(repaired)/float64(broken))
		if broken == 0 || repaired*10 < broken*9 {
			t.Errorf("%s: fewer than nine in ten are repaired", c.name)
		}
	}
}

func difference(got, want []string) string {
	a, b := strings.Join(got, "|"), strings.Join(want, "|")
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	same = max(same-30, 0)
	return fmt.Sprintf("got %.80q, want %.80q", a[same:], b[same:])
}
