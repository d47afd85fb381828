package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/berth/berth/cmd/coordinator/internal/patchview"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/ignore"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/tarball"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/node"
)

const maxPatch = 128 * size.MiB

// Options configure a [Copy].
type Options struct {
	// Dir is the original. The default is the current directory.
	Dir string

	// DataDir gets the patch.
	DataDir local.DataDir

	// Resume is the id of a session to continue, or the start of one. Otherwise
	// Session describes a new one.
	Resume  string
	Session client.NewSession

	// Runner and Progress are for the sandbox that applies a patch. Progress also
	// gets warnings.
	Runner   string
	Progress io.Writer
}

// A Copy is a hosted session whose workspace came from a directory of this machine.
type Copy struct {
	client  *client.Client
	opts    Options
	session string
	patches string // the folder
}

// Open resumes a session, or creates one and uploads the directory: all that Git
// tracks or doesn't ignore, and no .git, whose configuration may hold credentials.
func Open(ctx context.Context, c *client.Client, opts Options) (*Copy, error) {
	w := &Copy{client: c, opts: opts}
	err := w.locate()
	switch {
	case err != nil:
	case opts.Resume != "":
		w.session, err = Find(ctx, c, opts.Resume)
	default:
		err = w.create(ctx)
	}
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Copy) locate() error {
	given := cmp.Or(w.opts.Dir, ".")
	info, err := os.Stat(given)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the workspace %s does not exist: name a directory with -C", given)
	case err != nil:
		return fmt.Errorf("open the workspace: %w", err)
	case !info.IsDir():
		return fmt.Errorf("the workspace %s is not a directory: name one with -C", given)
	}
	if w.opts.Dir, err = filepath.Abs(given); err == nil {
		w.opts.Dir, err = filepath.EvalSymlinks(w.opts.Dir)
	}
	if err != nil {
		return fmt.Errorf("open the workspace: %w", err)
	}
	data, err := w.opts.DataDir.Path()
	if err != nil {
		return err
	}
	w.patches = filepath.Join(data, "patches")
	for dir := w.patches; dir != "/"; {
		dir = filepath.Dir(dir)
		if above, err := os.Stat(dir); err == nil && os.SameFile(above, info) {
			return fmt.Errorf("the data directory %s is inside the workspace, and would be uploaded: choose another --data-dir or -C", data)
		}
	}
	return nil
}

func (w *Copy) create(ctx context.Context) error {
	// From a file, an upload that a restart cuts off can be sent again.
	archive, err := os.CreateTemp("", "berth-upload")
	if err != nil {
		return err
	}
	defer archive.Close()
	_ = os.Remove(archive.Name()) // it lasts while it is open
	tracked, err := listTracked(ctx, w.opts.Dir)
	if err != nil {
		w.warn(fmt.Errorf("tracked files that an ignore rule matches are not uploaded: %w", err))
	}
	skip := func(name string) bool { return ctx.Err() != nil || ignore.IsGit(path.Base(name)) }
	if err := cmp.Or(tarball.Write(archive, w.opts.Dir, tarball.Options{SkipIgnored: true, Tracked: tracked, Skip: skip}), ctx.Err()); err != nil {
		return fmt.Errorf("pack %s: %w", w.opts.Dir, err)
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return err
	}

	session, err := w.client.CreateSession(ctx, w.opts.Session)
	if err != nil {
		return err
	}
	if w.session = session.ID; !id.Valid(w.session) { // it becomes a file's name
		return fmt.Errorf("the server named the session %q, which is no id", w.session)
	}
	if err := w.client.PutArchive(ctx, w.session, archive); err != nil {
		return errors.Join(fmt.Errorf("upload %s: %w", w.opts.Dir, err), w.Drop(ctx))
	}
	return nil
}

// Drop deletes the session unless it was resumed, even if ctx has ended.
func (w *Copy) Drop(ctx context.Context) error {
	if w.opts.Resume != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return w.client.DeleteSession(ctx, w.session)
}

// ID returns the id to resume the session with.
func (w *Copy) ID() string { return w.session }

// Dir returns the original's absolute path, with links resolved.
func (w *Copy) Dir() string { return w.opts.Dir }

// IsCopy reports true.
func (*Copy) IsCopy() bool { return true }

// SaveDiff stores the session's diff in place of the last one, and returns the
// file's path. A sandbox made it, so it is refused unless it is what it seems.
func (w *Copy) SaveDiff(ctx context.Context) (string, error) {
	body, err := w.client.Diff(ctx, w.session)
	if err != nil {
		return "", fmt.Errorf("get the diff: %w", err)
	}
	defer body.Close()
	patch, err := io.ReadAll(io.LimitReader(body, maxPatch+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("get the diff: %w", err)
	case len(patch) > maxPatch:
		return "", fmt.Errorf("the patch is over the limit of %s", size.Format(maxPatch))
	}
	if err := patchview.Check(patch); err != nil {
		return "", fmt.Errorf("the diff is refused, because it may hide a change: %w", err)
	}
	file := filepath.Join(w.patches, w.session+".patch")
	if err = os.MkdirAll(w.patches, 0o700); err == nil {
		err = os.WriteFile(file, patch, 0o600)
	}
	if err != nil {
		return "", fmt.Errorf("save the diff: %w", err)
	}
	return file, nil
}

// CanApply reports whether this machine can run the sandbox that Apply needs.
func (w *Copy) CanApply(ctx context.Context) bool {
	_, err := node.FindRunner(w.opts.Runner)
	return err == nil && node.CheckDocker(context.WithoutCancel(ctx)) == nil
}

// Apply applies a patch to the original as [local.Session.Apply] does, in a
// sandbox of this machine. Later diffs leave out what it held.
func (w *Copy) Apply(ctx context.Context, patch io.Reader) error {
	session, err := local.Open(ctx, local.Options{
		Dir: w.opts.Dir, Copy: true, DataDir: w.opts.DataDir, Runner: w.opts.Runner, Progress: w.opts.Progress,
		Toolchain: sandbox.ToolchainImage, // It only needs Git.
	})
	if err != nil {
		return fmt.Errorf("apply the diff: %w", err)
	}
	err = session.Apply(ctx, patch)
	after := errors.Join(session.Close(), w.opts.DataDir.Remove(context.WithoutCancel(ctx), session.ID()))
	if err == nil {
		if err := w.client.MarkBase(ctx, w.session); err != nil {
			after = errors.Join(after, fmt.Errorf("the session's next diff will repeat this one: %w", err))
		}
	}
	if after != nil { // the outcome stands
		w.warn(after)
	}
	return err
}

func (w *Copy) warn(err error) {
	fmt.Fprintln(w.opts.Progress, "coordinator: warning:", plain.Line(err.Error()))
}
