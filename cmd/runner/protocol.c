// This marks the program as Berth's runner. A node reads it from the file, and
// compares it with Protocol in internal/version.
__attribute__((used, section(".berth.protocol"))) static const char protocol[] = "1";
