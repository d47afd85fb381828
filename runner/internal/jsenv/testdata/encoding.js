const attempt = (f) => { try { return f(); } catch (error) { return error.name; } };
const decode = (bytes, ...args) => attempt(() => new TextDecoder(...args).decode(new Uint8Array(bytes)));
console.log(new TextEncoder().encode("é\ud800"), new TextEncoder().encode(), new TextEncoder().encodeInto("a😀", new Uint8Array(4)));
console.log([decode([0xef, 0xbb, 0xbf, 65]), decode([0xef, 0xbb, 0xbf, 65], "UTF8", { ignoreBOM: true }).length, decode([])]);
console.log([decode([0xe2, 0x82, 65, 0xff]), decode([0xff], "utf-8", { fatal: true }), decode([0xef, 0xbf, 0xbd], "utf-8", { fatal: true })]);
console.log([decode([0xff, 0xfe, 65, 0], "utf-16le"), decode([0, 65], "utf-16be"), decode([65], "utf-16le", { fatal: true })]);
console.log([decode([0xe9], "latin1"), decode([], "klingon"), attempt(() => new TextDecoder().decode("text"))]);
console.log(new TextDecoder().decode(new Uint8Array([65, 66, 67]).subarray(1, 2)));
console.log([btoa("é!"), atob("6S E=\n"), atob("YQ"), btoa("")], [() => btoa("€"), () => atob("a"), () => atob("YQ=")].map(attempt));
