// Reports the command, agent and skill files at some places in the workspace.

/**
 * @typedef {{root: number, rel: string, path: string}} Place
 * @typedef {Place & {text?: string, problem?: string}} Finding
 */

/**
 * @type {{starts: Place[], layouts: {enter: string, take: string}[], maxFile: number,
 *   maxTotal: number, maxVisits: number, tooLarge: string, tooMany: string}}
 */
const request = JSON.parse(text.request);

/** @type {Finding[]} */
const found = [];
let visits = 0;
let total = 0;
let full = false;

/** @type {(dir: string, name: string) => string} */
const join = (dir, name) => (dir === "" || dir === "." ? name : `${dir}/${name}`);

/** @type {(place: Place) => Promise<void>} */
async function read(place) {
  const content = await readFile(place.path);
  if (content === null) {
    throw new Error("it is a link that leads nowhere in the sandbox");
  }
  total += Math.min(content.length, request.maxFile);
  if (content.length > request.maxFile) {
    throw new Error(request.tooLarge);
  }
  found.push({ ...place, text: content });
}

/** @type {(place: Place, enter: RegExp, take: RegExp) => Promise<void>} */
async function visit(place, enter, take) {
  if (++visits > request.maxVisits || total > request.maxTotal) {
    if (!full) {
      found.push({ ...place, problem: request.tooMany });
    }
    full = true;
    return;
  }
  try {
    if (take.test(place.rel)) {
      return await read(place);
    }
    for (const name of await ls(place.path)) {
      const rel = join(place.rel, name);
      if (!full && (take.test(rel) || enter.test(`${rel}/`))) {
        await visit({ root: place.root, rel, path: join(place.path, name) }, enter, take);
      }
    }
  } catch (error) {
    const someOtherFile = place.rel !== "" && error.message.includes("is not a directory");
    if (!someOtherFile) {
      // What follows a semicolon is advice for a model.
      found.push({ ...place, problem: error.message.replace(`${place.path}: `, "").replace(/; [^;]*$/, "") });
    }
  }
}

for (const start of request.starts) {
  const { enter, take } = request.layouts[start.root];
  await visit(start, new RegExp(enter, "i"), new RegExp(take, "i"));
}
await report(found);
