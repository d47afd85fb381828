package workcopy

import (
	"bytes"
	"fmt"
	"io"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

// Diff writes the patch from the base to the workspace, or fails with
// [fault.TooLarge] after limit bytes. It has the store meanwhile, so w should
// not keep it waiting.
func (s Store) Diff(w io.Writer, limit int64) error {
	return s.locked(func() error {
		b, err := s.loadBase()
		if err != nil {
			return err
		}
		known, err := s.filesOf(b)
		if err != nil {
			return err
		}
		tree, _, err := s.snapshot(known, b.ignored)
		if err != nil {
			return err
		}
		// Only these two trees are kept, or every diff would use more disk.
		// What a failure leaves goes the next time.
		_ = s.git("prune", b.tree, tree).Run()
		return s.writePatch(w, b.tree, tree, limit)
	})
}

func (s Store) writePatch(w io.Writer, from, to string, limit int64) error {
	var complaint bytes.Buffer
	cmd := s.git("diff-tree", "-r", "--binary", "--full-index", "--no-renames", from, to)
	cmd.Stderr = &complaint
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	_, err = io.Copy(w, io.LimitReader(out, limit))
	more, _ := io.CopyN(io.Discard, out, 1)
	out.Close() // which ends Git, if it has more to say
	switch exit := cmd.Wait(); {
	case err != nil:
		return err
	case more > 0:
		return fault.TooLarge.Errorf("the diff is over the limit of %s: remove large new files, or name them in .gitignore", size.Format(limit))
	case exit != nil:
		return fmt.Errorf("git: %w: %s", exit, bytes.TrimSpace(complaint.Bytes()))
	}
	return nil
}
