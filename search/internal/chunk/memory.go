package chunk

// #include <stdlib.h>
// #ifdef __GLIBC__
// #include <malloc.h>
// static void trim(void) { malloc_trim(0); }
// #else
// static void trim(void) {}
// #endif
import "C"

// largeText is the size above which a file is parsed only while no other such file is.
const largeText = 64 << 10

// largeParseLock is held while a large file is parsed. It is process-wide, like
// the memory that it limits.
var largeParseLock = make(chan struct{}, 1)

// trimHeap returns freed C memory to the system. glibc would otherwise keep it, in
// a separate arena for each thread.
func trimHeap() { C.trim() }
