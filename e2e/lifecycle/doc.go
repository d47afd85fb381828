// Package lifecycle tests, through the real server, what becomes of hosted
// sessions over time: in crashes, restarts, queues and old age.
package lifecycle
