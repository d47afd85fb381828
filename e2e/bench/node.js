// Runs the script in its argument as Berth would, and prints its time and result.
const fs = require("node:fs/promises");
const AsyncFunction = (async () => {}).constructor;

/** @type {(path: string) => Promise<string>} */
const readFile = (path) => fs.readFile(path, "utf8");

const start = performance.now();
new AsyncFunction("readFile", process.argv[1])(readFile).then((/** @type {string} */ result) => {
  const took = performance.now() - start;
  console.log(`${took}ms ${result}`);
});
