// Reads a Git patch into files and numbered lines.

/**
 * @typedef {object} FilePatch
 * @property {string} path
 * @property {"added" | "deleted" | "renamed" | "modified"} change
 * @property {string[]} notes what the lines don't show, such as a new mode
 * @property {string[]} lines from the first hunk's header on
 * @property {number} added
 * @property {number} removed
 *
 * @typedef {object} Row
 * @property {"hunk" | "added" | "removed" | "context" | "remark"} kind
 * @property {string} text
 * @property {number} [before] its number in the old file
 * @property {number} [after] its number in the new file
 */

/** @type {Record<string, string>} */
const ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** @type {Record<string, string>} */
const MODES = { 100755: "Executable", 120000: "Symbolic link", 160000: "Submodule" };

/**
 * Every line of content has a prefix, so none can pass for a file's header.
 * @param {string} patch
 */
export function parsePatch(patch) {
  return `\n${patch.replace(/\n$/, "")}`.split("\ndiff --git ").slice(1).map(parseFile);
}

/**
 * @param {string} text
 * @returns {FilePatch}
 */
function parseFile(text) {
  const all = text.split("\n");
  const end = all.findIndex((line) => /^(@@ |GIT binary patch|Binary files )/.test(line));
  const [names, ...headers] = end < 0 ? all : all.slice(0, end);
  const binary = end >= 0 && !all[end].startsWith("@@");
  const lines = end < 0 || binary ? [] : all.slice(end);

  /** @param {string} prefix */
  const header = (prefix) => headers.find((line) => line.startsWith(prefix))?.slice(prefix.length);
  const [created, deleted, from, to] = ["new file mode ", "deleted file mode ", "rename from ", "rename to "].map(header);
  const notes = [
    from && `From ${unquote(from)}`,
    created && MODES[created],
    header("new mode ") && `Mode ${header("old mode ")} → ${header("new mode ")}`,
    binary && "Binary",
  ];
  return {
    // Unless the file was renamed, its names are "a/PATH b/PATH".
    path: to ? unquote(to) : unquote(names.slice((names.length + 1) / 2)).slice("b/".length),
    change: created ? "added" : deleted ? "deleted" : to ? "renamed" : "modified",
    notes: notes.filter((note) => typeof note === "string"),
    lines,
    added: lines.filter((line) => line.startsWith("+")).length,
    removed: lines.filter((line) => line.startsWith("-")).length,
  };
}

/**
 * Undoes Git's quoting of a path, which spells UTF-8 in octal bytes.
 * @param {string} path
 */
function unquote(path) {
  if (!path.startsWith('"')) return path;
  return path.slice(1, -1).replace(/((?:\\[0-7]{3})+)|\\(.)/g, (_, octal, letter) => {
    if (!octal) return ESCAPES[letter] ?? letter;
    const codes = Uint8Array.from(String(octal).slice(1).split("\\"), (digits) => parseInt(digits, 8));
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(codes);
  });
}

/**
 * @param {FilePatch} file
 * @returns {Generator<Row, void>}
 */
export function* rowsOf(file) {
  let before = 0;
  let after = 0;
  for (const line of file.lines) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    const text = line.slice(1);
    if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      yield { kind: "hunk", text: line };
    } else if (line.startsWith("+")) yield { kind: "added", text, after: after++ };
    else if (line.startsWith("-")) yield { kind: "removed", text, before: before++ };
    else if (line.startsWith("\\")) yield { kind: "remark", text };
    else yield { kind: "context", text, before: before++, after: after++ };
  }
}
