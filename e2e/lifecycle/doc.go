// Package lifecycle tests, through the real server, what becomes of hosted
// sessions over time: in crashes, queues, moves, forks and old age.
package lifecycle
