// Package console tests the web console in Chromium, against a real server and
// a scripted model. It fails on any message in the browser's console, and on any
// request to another origin.
//
//	go test ./e2e/console -shots FOLDER                  # saves each screen: light, dark and narrow
//	go test ./e2e/console -run Console/showcase -update  # rewrites docs/console.png
package console
