// Package console tests the web console in Chromium, against a real server and
// a scripted model.
package console
