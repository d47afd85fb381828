// The text has the witness's URL, and a token that no other script has.
// A lost workspace takes its counter along, but the witness remembers every run.
const call = fetch(`${text.witness}/${text.token}/${crypto.randomUUID()}`, { method: "POST" });
await call.catch(() => {}); // the node, which has the proxy, may be down
await bash(`echo ${text.token} >> counter`);
await sleep(Number(text.wait));
return await readFile("counter");
