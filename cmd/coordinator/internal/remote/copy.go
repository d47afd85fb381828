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
	// Dir is the directory to upload. The default is the current directory.
	Dir string

	// DataDir is where the patch is saved.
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
	patches string // the directory for saved patches
}

// Open resumes a session, or creates one and uploads the directory: all that Git
// tracks or doesn't ignore, and no .git, whose configuration may hold credentials.
func Open(ctx context.Context, service *client.Client, opts Options) (*Copy, error) {
	c := &Copy{client: service, opts: opts}
	err := c.locate()
	switch {
	case err != nil:
	case opts.Resume != "":
		c.session, err = Find(ctx, service, opts.Resume)
	default:
		err = c.create(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Copy) locate() error {
	given := cmp.Or(c.opts.Dir, ".")
	info, err := os.Stat(given)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the workspace %s does not exist: name a directory with -C", given)
	case err != nil:
		return fmt.Errorf("open the workspace: %w", err)
	case !info.IsDir():
		return fmt.Errorf("the workspace %s is not a directory: name one with -C", given)
	}
	c.opts.Dir, err = filepath.Abs(given)
	if err == nil {
		c.opts.Dir, err = filepath.EvalSymlinks(c.opts.Dir)
	}
	if err != nil {
		return fmt.Errorf("open the workspace: %w", err)
	}
	data, err := c.opts.DataDir.Path()
	if err != nil {
		return err
	}
	c.patches = filepath.Join(data, "patches")
	for dir := c.patches; dir != "/"; {
		dir = filepath.Dir(dir)
		if above, err := os.Stat(dir); err == nil && os.SameFile(above, info) {
			return fmt.Errorf("the data directory %s is inside the workspace, and would be uploaded: choose another --data-dir or -C", data)
		}
	}
	return nil
}

func (c *Copy) create(ctx context.Context) error {
	// The archive goes to a file, so that an upload that a server's restart interrupts can be sent
	// again.
	archive, err := os.CreateTemp("", "berth-upload")
	if err != nil {
		return err
	}
	defer archive.Close()
	_ = os.Remove(archive.Name()) // The file stays readable until it is closed.
	tracked, err := listTracked(ctx, c.opts.Dir)
	if err != nil {
		c.warn(fmt.Errorf("tracked files that an ignore rule matches are not uploaded: %w", err))
	}
	skip := func(name string) bool { return ctx.Err() != nil || ignore.IsGit(path.Base(name)) }
	if err := cmp.Or(tarball.Write(archive, c.opts.Dir,
		tarball.Options{SkipIgnored: true, Tracked: tracked, Skip: skip}), ctx.Err()); err != nil {
		return fmt.Errorf("pack %s: %w", c.opts.Dir, err)
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return err
	}

	session, err := c.client.CreateSession(ctx, c.opts.Session)
	if err != nil {
		return err
	}
	c.session = session.ID
	if !id.Valid(c.session) { // The id becomes part of a file name.
		return fmt.Errorf("the server named the session %q, which is no id", c.session)
	}
	if err := c.client.PutArchive(ctx, c.session, archive); err != nil {
		return errors.Join(fmt.Errorf("upload %s: %w", c.opts.Dir, err), c.Drop(ctx))
	}
	return nil
}

// Drop deletes the session unless it was resumed, even if ctx has ended.
func (c *Copy) Drop(ctx context.Context) error {
	if c.opts.Resume != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controlTimeout)
	defer cancel()
	return c.client.DeleteSession(ctx, c.session)
}

// ID returns the id to resume the session with.
func (c *Copy) ID() string { return c.session }

// Dir returns the original's absolute path, with links resolved.
func (c *Copy) Dir() string { return c.opts.Dir }

// IsCopy reports true.
func (*Copy) IsCopy() bool { return true }

// SaveDiff saves the session's diff over the previous one, and returns the file's path. A sandbox
// wrote the diff, so it is refused unless [patchview.Check] accepts it.
func (c *Copy) SaveDiff(ctx context.Context) (string, error) {
	body, err := c.client.Diff(ctx, c.session)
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
	file := filepath.Join(c.patches, c.session+".patch")
	err = os.MkdirAll(c.patches, 0o700)
	if err == nil {
		err = os.WriteFile(file, patch, 0o600)
	}
	if err != nil {
		return "", fmt.Errorf("save the diff: %w", err)
	}
	return file, nil
}

// CanApply reports whether this machine can run the sandbox that Apply needs.
func (c *Copy) CanApply(ctx context.Context) bool {
	_, err := node.FindRunner(c.opts.Runner)
	return err == nil && node.CheckDocker(context.WithoutCancel(ctx)) == nil
}

// Apply applies a patch to the original as [local.Session.Apply] does, in a
// sandbox of this machine. Later diffs leave out what it held.
func (c *Copy) Apply(ctx context.Context, patch io.Reader) error {
	session, err := local.Open(ctx, local.Options{
		Dir: c.opts.Dir, Copy: true, DataDir: c.opts.DataDir, Runner: c.opts.Runner, Progress: c.opts.Progress,
		Toolchain: sandbox.ToolchainImage, // It only needs Git.
	})
	if err != nil {
		return fmt.Errorf("apply the diff: %w", err)
	}
	err = session.Apply(ctx, patch)
	after := errors.Join(session.Close(), c.opts.DataDir.Remove(context.WithoutCancel(ctx), session.ID()))
	if err == nil {
		if err := c.client.MarkBase(ctx, c.session); err != nil {
			after = errors.Join(after, fmt.Errorf("the session's next diff will repeat this one: %w", err))
		}
	}
	if after != nil { // A failed clean-up doesn't change the result.
		c.warn(after)
	}
	return err
}

func (c *Copy) warn(err error) {
	fmt.Fprintln(c.opts.Progress, "coordinator: warning:", plain.Line(err.Error()))
}
