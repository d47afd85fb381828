// Runs the script in its argument ten times, and prints its result and each time.
const fs = require("node:fs/promises");
const AsyncFunction = (async () => {}).constructor;

/** @type {(path: string) => Promise<string>} */
const readFile = (path) => fs.readFile(path, "utf8");

async function main() {
  const script = new AsyncFunction("readFile", process.argv[1]);
  /** @type {{result: string, took: number[]}} */
  const runs = { result: "", took: [] };
  while (runs.took.length < 10) {
    const start = process.hrtime.bigint();
    runs.result = await script(readFile);
    runs.took.push(Number(process.hrtime.bigint() - start));
  }
  console.log(JSON.stringify(runs));
}

main();
