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

// largeParseLock is full while a large file is parsed. Like the memory that it
// guards, it belongs to the whole process.
var largeParseLock = make(chan struct{}, 1)

// trimHeap gives freed C memory back to the system. glibc would keep it, and
// for each thread apart.
func trimHeap() { C.trim() }
