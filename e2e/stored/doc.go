// Package stored holds the promise that what users stored with a release opens,
// whole, in every later one. Its tests give today's programs the data
// directories that earlier ones wrote.
//
// Each format has a folder, testdata/formatN. There, local.tar.gz and
// server.tar.gz are the data, and local.json and server.json are what the
// programs that wrote it showed of it. These files never change: a test that
// fails calls for a migration. A new format adds a folder, with
//
//	go test ./e2e/stored -run TestRecord -record N
//
// which runs the scripts in testdata/scripts.
package stored
