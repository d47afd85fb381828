const bytes = new Uint8Array([1, 2, 3]);
const source = { map: new Map([[1, new Set([2])]]), date: new Date(5), pattern: /a/g, bytes, tail: bytes.subarray(1), holes: [1, , 3] };
source.self = source;
const copy = structuredClone(source);
source.map.clear();
bytes.fill(0);
console.log(copy, copy.bytes.buffer === copy.tail.buffer);
const error = structuredClone(new RangeError("far", { cause: { a: 1 } }));
console.log(error instanceof RangeError, error.message, error.cause);
console.log(Object.keys(structuredClone(JSON.parse('{"__proto__": 1}'))), structuredClone(new (class A { x = 1n; })()));
for (const value of [() => {}, Symbol(), new WeakMap(), Promise.resolve()]) {
  try { structuredClone({ value }); } catch (error) { console.log(error.name, error.code, error instanceof DOMException); }
}
