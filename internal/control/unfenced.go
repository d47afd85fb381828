//go:build berth_unfenced

package control

// Fencing is off in this build, which is only for tests.
const Fencing = false
