// Package patch applies patches to a workspace: all files or none.
package patch

import (
	"errors"

	"github.com/berth/berth/bus/helper"
	"github.com/berth/berth/runner/internal/files"
)

// Apply carries out a patch, and returns a line for each file that it changed.
func Apply(ws files.Workspace, text string) (summary string, err error) {
	return "", errors.ErrUnsupported
}

// Preview returns what Apply would change, and writes nothing.
func Preview(ws files.Workspace, text string) (diff string, preview helper.Preview, err error) {
	return "", helper.Preview{}, errors.ErrUnsupported
}

// ApplyPreview carries out a preview, unless one of its files has changed since.
func ApplyPreview(ws files.Workspace, preview helper.Preview) (summary string, err error) {
	return "", errors.ErrUnsupported
}
