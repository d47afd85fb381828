// A bar chart, drawn without a library.
await python(String.raw`
import struct, zlib
from IPython.display import Image, display

def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

def pixel(x, y):
    return b"\x0e\x6f\x7a" if 10 < x % 60 < 50 and 160 - y < 16 * (x // 60 + 1) else b"\xff\xff\xff"

rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(480)) for y in range(160))
header = struct.pack(">IIBBBBB", 480, 160, 8, 2, 0, 0, 0)
display(Image(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")))
`);
