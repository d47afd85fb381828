package client

import (
	"context"
	"io"
	"net/http"
	"strings"
)

// File opens a file of the workspace, for the caller to close. As with every
// download, a read fails rather than ends if the service can't send all of it.
func (c *Client) File(ctx context.Context, session, path string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: fileRoute(session, "files", "/workspace/", path)})
}

// PutFile writes a file of the workspace, and any folders that it needs. As with
// every upload, content is streamed, and is sent again after a failure only if
// it is an [io.ReaderAt] and an [io.Seeker], such as a file.
func (c *Client) PutFile(ctx context.Context, session, path string, content io.Reader) error {
	return c.upload(ctx, fileRoute(session, "files", "/workspace/", path), content)
}

// Artifact opens an artifact, by its name or by the path in a script's result.
func (c *Client) Artifact(ctx context.Context, session, name string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: fileRoute(session, "artifacts", "/artifacts/", name)})
}

// Archive opens a tar of the workspace.
func (c *Client) Archive(ctx context.Context, session string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: sessionRoute(session, "archive")})
}

// PutArchive unpacks a tar into the workspace. A session's first one is the base
// of its diff.
func (c *Client) PutArchive(ctx context.Context, session string, tar io.Reader) error {
	return c.upload(ctx, sessionRoute(session, "archive"), tar)
}

// Diff opens a patch, for git apply, from the base to the workspace.
func (c *Client) Diff(ctx context.Context, session string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: sessionRoute(session, "diff")})
}

// MarkBase makes the workspace, as it is now, the base of the diff.
func (c *Client) MarkBase(ctx context.Context, session string) error {
	return c.do(ctx, request{method: http.MethodPost, path: sessionRoute(session, "base")})
}

// fileRoute takes a path that is relative to root, or that starts with it.
func fileRoute(session, kind, root, path string) string {
	path = strings.TrimPrefix(strings.TrimPrefix(path, root), "./")
	return sessionRoute(session, kind) + route(strings.Split(path, "/")...)
}

func (c *Client) upload(ctx context.Context, path string, content io.Reader) error {
	r := request{method: http.MethodPut, path: path, header: http.Header{"Content-Type": {"application/octet-stream"}}}
	if r.stored = remainder(content); r.stored == nil {
		r.stream = content
	}
	return c.do(ctx, r)
}

// remainder returns what is left of r, or nil if that can be read only once.
func remainder(r io.Reader) *io.SectionReader {
	file, ok := r.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil // a pipe
	}
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil || end <= start {
		return nil // a device has no size
	}
	return io.NewSectionReader(file, start, end-start)
}
