package patchview

import "testing"

func TestViews(t *testing.T) {
	const header = "diff --git a/a b/c b/a b/c\n"
	tests := []struct{ name, patch, files, text string }{
		{"hidden text", header + "+evil\rgood\x1b[2K\xff\u202e\té\n", "  changed  a b/c\n", header + `+evil\rgood\x1b[2K\xff\u202e` + "\té\n"},
		{"binary", header + "GIT binary patch\nliteral 1\nzzz\n\ndiff --git a/x b/x\n", "  changed  a b/c\n  changed  x\n", header + "GIT binary patch\ndiff --git a/x b/x\n"},
		{"quoted name", `diff --git "a/\303\251" "b/\303\251"` + "\nnew file mode 100644\n", "  new      é\n", ""},
		{"control in a name", `diff --git "a/\033\n" "b/\033\n"` + "\ndeleted file mode 100644\n", `  deleted  "\x1b\n"` + "\n", ""},
		{"file to link", header + "deleted file mode 100644\n" + header + "new file mode 120000\n", "  changed  a b/c\n", ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got := Files([]byte(tt.patch)); got != tt.files {
				t.Errorf("Files = %q, want %q", got, tt.files)
			}
			if tt.text == "" {
				tt.text = tt.patch
			}
			if got := Text([]byte(tt.patch)); got != tt.text {
				t.Errorf("Text = %q, want %q", got, tt.text)
			}
		})
	}
}
