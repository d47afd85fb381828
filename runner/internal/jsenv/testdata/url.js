const url = new URL("../c d/?x=1&y=%zz+%C3%A9", "HTTP://Bücher.example:8080/a/b/");
console.log(url.href, url.origin, [...url.searchParams]);
url.searchParams.set("x", "a&b c~");
url.searchParams.append("a", 1);
url.searchParams.sort();
console.log(url.href, url.searchParams.size);
url.search = "?only=1";
console.log(url.searchParams.get("only"), url.searchParams.get("x"));
url.searchParams.delete("only");
Object.assign(url, { port: 80, hash: "h", pathname: "/p/" });
console.log(JSON.stringify({ url }), new URL("http://[::1]:81").hostname, new URL("file:///a").origin);
console.log(URL.canParse("nope"), URL.canParse("/a", url), URL.parse("nope"));
const params = new URLSearchParams({ a: 1, b: "=" });
console.log(`${params}`, [...params.keys()], [...params.values()], params.has("a", 2), new URLSearchParams(params));
try { new URL("nope"); } catch (error) { console.log(error.name, error.code); }
