// Package stored holds the promise that what users stored with a release opens,
// whole, in every later one. Its tests give today's programs the data
// directories that earlier ones wrote.
//
// Each format has a folder, testdata/formatN. There, each KIND.tar.gz is data,
// and KIND.json is what the programs that wrote it showed of it. The kinds are:
//
//   - local: a session with a subagent, a denied approval and a pending action
//   - copy: a --copy session with unapplied changes and a compacted history
//   - login: a log-in that must be refreshed, and one that never expires
//   - server: a tenant, and its hibernated session with answered approvals
//
// These files never change: a test that fails calls for a migration. A new
// format adds a folder, with
//
//	go test ./e2e/stored -run TestRecord -record N
//
// which runs the scripts in testdata/scripts.
package stored
