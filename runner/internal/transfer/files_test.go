package transfer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/treetest"
	"github.com/berth/berth/runner/internal/workcopy"
)

func TestFiles(t *testing.T) {
	s := newSandbox(t, treetest.Tree{"bin/run": "old", "bin/up": treetest.LinkTo + "../absolute"})
	bash(t, s.dirs.Workspace, `chmod 4750 bin/run; ln -s "$PWD/bin/run" absolute`, "")
	s.must(t, protocol.PutFile, "bin/up", "new")
	wantSame(t, s.must(t, protocol.GetFile, "./absolute", ""), "new")
	bash(t, s.dirs.Workspace, `[[ $(stat -c %a bin/run) = 750 && -L bin/up && $(echo $(ls -A)) = "absolute bin" ]]`, "")

	for _, n := range []int{0, bound.TransferChunk, 2*bound.TransferChunk + 1} {
		content := strings.Repeat("0123456\xff\x00\r\n", n/11+1)[:n]
		_, err := s.do(protocol.Transfer{Op: protocol.PutFile, Path: "new é/-dir/f", Limit: int64(n)}, content)
		must(t, err)
		got, err := s.do(protocol.Transfer{Op: protocol.GetFile, Path: "new é/-dir/f", Limit: int64(n)}, "")
		must(t, err)
		wantSame(t, got, content)
	}

	must(t, treetest.Tree{"plot.png": "pixels"}.Write(s.dirs.Artifacts))
	wantSame(t, s.must(t, protocol.GetArtifact, "plot.png", ""), "pixels")
}

func TestRefusalsChangeNothing(t *testing.T) {
	outside := treetest.New(t, treetest.Tree{"secret": "secret"})
	s := newSandbox(t, treetest.Tree{
		"f": "text", "d/f": "", "pipe": treetest.FIFO, "loop": treetest.LinkTo + "loop", "in": treetest.LinkTo + "d",
		"out": treetest.LinkTo + outside, "d/up": treetest.LinkTo + "../../" + filepath.Base(outside) + "/secret",
	})
	must(t, os.Symlink(s.dirs.Workspace+"/f", s.dirs.Artifacts+"/link"))
	state := func() string { return describe(t, s.dirs.Workspace, everything) + describe(t, outside, everything) }
	before := state()
	archive := func(name string) string {
		return pack(t, treetest.New(t, treetest.Tree{"a": "new", name: "new", "z": "new"}))
	}

	file := []protocol.TransferOp{protocol.GetFile, protocol.PutFile}
	only := func(op protocol.TransferOp) []protocol.TransferOp { return []protocol.TransferOp{op} }
	for _, c := range []struct {
		ops         []protocol.TransferOp
		path, input string
		limit       int64
		kind        fault.Kind
		says        string
	}{
		{ops: file, path: "", kind: fault.Invalid, says: "empty"},
		{ops: file, path: "d/../f", kind: fault.Invalid, says: `".."`},
		{ops: file, path: outside + "/secret", kind: fault.Invalid, says: "absolute"},
		{ops: file, path: "a\x00b", kind: fault.Invalid, says: "NUL"},
		{ops: file, path: "new/" + strings.Repeat("n", 300), kind: fault.Invalid, says: "too long"},
		{ops: file, path: strings.Repeat("n/", 3000), kind: fault.Invalid, says: "longer than"},
		{ops: file, path: "out/secret", kind: fault.Invalid, says: `through the link "out"`},
		{ops: file, path: "in/up", kind: fault.Invalid, says: `through the link "d/up"`},
		{ops: file, path: "loop", kind: fault.Invalid, says: "too many links"},
		{ops: file, path: "pipe", kind: fault.Invalid, says: "named pipe"},
		{ops: file, path: "d", kind: fault.Invalid, says: "directory"},
		{ops: only(protocol.GetArtifact), path: "link", kind: fault.Invalid, says: "leads out"},
		{ops: only(protocol.GetArtifact), path: "f", kind: fault.NotFound, says: `no file "f"`},
		{ops: only(protocol.GetFile), path: "f/g", kind: fault.NotFound, says: `no file "f/g"`},
		{ops: only(protocol.PutFile), path: "f/g", kind: fault.Conflict, says: "is a file"},
		{ops: only(protocol.PutFile), path: workcopy.Staging + "/f", kind: fault.Invalid, says: "reserved"},
		{ops: only(protocol.PutFile), path: "new/f", input: strings.Repeat("x", 3*bound.TransferChunk), limit: 3, kind: fault.TooLarge, says: "3 bytes"},
		{ops: []protocol.TransferOp{protocol.GetFile, protocol.GetArchive, protocol.GetDiff}, path: "f", limit: 3, kind: fault.TooLarge, says: "3 bytes"},
		{ops: only(protocol.PutArchive), input: archive("b"), limit: 8, kind: fault.TooLarge, says: "8 bytes"},
		{ops: only(protocol.PutArchive), input: archive("b")[:2048], kind: fault.Invalid, says: "cut off"},
		{ops: only(protocol.PutArchive), input: archive("out/secret"), kind: fault.Invalid, says: `link "out"`},
		{ops: only(protocol.PutArchive), input: archive("in/g"), kind: fault.Invalid, says: `link "in"`},
		{ops: only(protocol.PutArchive), input: archive("d"), kind: fault.Conflict, says: "directory in the workspace"},
		{ops: only(protocol.PutArchive), input: archive("f/g"), kind: fault.Conflict, says: "file in the workspace"},
		{ops: only(protocol.PutArchive), input: archive(workcopy.Staging + "/f"), kind: fault.Invalid, says: "reserved"},
	} {
		for _, op := range c.ops {
			t.Run(string(op)+"/"+c.says, func(t *testing.T) {
				output, err := s.do(protocol.Transfer{Op: op, Path: c.path, Limit: c.limit}, c.input)
				wantError(t, err, c.kind, c.says)
				wantSame(t, output+state(), before)
			})
		}
	}
}

func TestArchiveUnpacksOverTheWorkspace(t *testing.T) {
	outside := treetest.New(t, treetest.Tree{"secret": "secret"})
	s := newSandbox(t, treetest.Tree{"d/kept": "kept", "d/f": "old", "was-link": treetest.LinkTo + outside + "/secret"})
	source := treetest.New(t, treetest.Tree{"d/f": "new", "was-link": "new"})
	bash(t, source, `touch -d @1000000000 d d/f; tar czf ../source.tgz --mode=a-w .`, "")
	archive, err := os.ReadFile(source + "/../source.tgz")
	must(t, err)
	for range 2 { // the second finds a read-only directory
		s.must(t, protocol.PutArchive, "", string(archive))
	}
	bash(t, s.dirs.Workspace, `[[ $(echo $(stat -c '%a %Y' d d/f)) = "555 1000000000 444 1000000000" ]]; chmod u+w d
		[[ $(cat d/kept d/f was-link `+outside+`/secret) = keptnewnewsecret && $(echo $(ls -A)) = "d was-link" ]]`, "")
}

func TestLeftoverStagingIsHiddenAndRemoved(t *testing.T) {
	s := newSandbox(t, treetest.Tree{staged + "/f": "half"})
	wantSame(t, s.must(t, protocol.GetArchive, "", ""), pack(t, t.TempDir()))
	wantSame(t, s.must(t, protocol.GetDiff, "", ""), "")
	s.must(t, protocol.PutFile, "f", "")
	bash(t, s.dirs.Workspace, `[[ $(ls -A) = f ]]`, "")
}
