// Package workcopy owns the sandbox's side of working on a copy: making it,
// telling what has changed in it, and applying that to the original. It is a
// subcommand of the runner, and needs Git in the image. A hosted session's
// workspace is such a copy too, whose diff comes from a [Store].
package workcopy

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
)

// Arg is the runner's argument that leads to [Main].
const Arg = "copy"

// What is kept between steps, besides the base.
const (
	storeDir  = protocol.StateDir + "/" + storeName
	patchFile = storeDir + "/patch"  // the patch on its way out or in
	backupDir = storeDir + "/backup" // the files that a patch is replacing
)

// chunkSize is how much of a patch one read prints.
const chunkSize = size.MiB

// Main runs one step. Steps must not overlap.
//
//	make DIR      copy DIR into the empty workspace, and take that as the base
//	diff LIMIT    store the patch from the base, if it is within LIMIT bytes
//	read N        print the patch's Nth chunk in base64, or nothing after the last
//	write OFFSET  end the patch, from OFFSET, with the base64 on standard input
//	apply         apply the patch to the workspace and to the base
func Main(args []string) error {
	if !hasGit() {
		return errors.New("the image has no git, which --copy needs: choose an --image that has it")
	}
	if err := os.Chdir(protocol.WorkspaceDir); err != nil {
		return err
	}
	syscall.Umask(0o022)
	s := NewStore(protocol.StateDir)
	switch {
	case len(args) == 2 && args[0] == "make":
		if err := copyTree(args[1], protocol.WorkspaceDir); err != nil {
			return err
		}
		return s.MarkBase()
	case !s.marked():
		return errors.New("the state that the copy started from is gone")
	case len(args) == 1 && args[0] == "apply":
		return s.apply()
	case len(args) == 2:
		step := map[string]func(int64) error{"diff": s.storePatch, "read": readChunk, "write": writeChunk}[args[0]]
		if n, err := strconv.ParseInt(args[1], 10, 64); err == nil && step != nil {
			return step(n)
		}
	}
	return fmt.Errorf("there is no step %q", args)
}

func (s Store) storePatch(limit int64) error {
	patch, err := os.Create(patchFile)
	if err != nil {
		return err
	}
	return errors.Join(s.Diff(patch, limit), patch.Close())
}

func readChunk(n int64) error {
	patch, err := os.Open(patchFile)
	if err != nil {
		return err
	}
	defer patch.Close()
	chunk, err := io.ReadAll(io.NewSectionReader(patch, n*chunkSize, chunkSize))
	if err == nil {
		_, err = os.Stdout.WriteString(base64.StdEncoding.EncodeToString(chunk))
	}
	return err
}

func writeChunk(offset int64) error {
	patch, err := os.OpenFile(patchFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if err = patch.Truncate(offset); err == nil {
		_, err = io.Copy(patch, base64.NewDecoder(base64.StdEncoding, os.Stdin))
	}
	return errors.Join(err, patch.Close())
}
