// Reports the text of the workspace's AGENTS.md, in whatever letter case it was
// saved, or "" if there is none.

/** A little more than the prompt takes, so that the coordinator sees the excess. */
const maxLength = 66 * 1024;

/** @type {string[]} */
const names = (await ls(".")).filter((name) => name.toLowerCase() === "agents.md");

/** @type {string | null} */
const content = names.length > 0 ? await readFile(names[0]) : "";
if (content === null) {
  throw new Error("it is a link that leads nowhere in the sandbox");
}

// Twice as much is enough for maxLength to be left when every line ends in CRLF.
const head = content.slice(0, 2 * maxLength);

await report(head.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n").slice(0, maxLength));
