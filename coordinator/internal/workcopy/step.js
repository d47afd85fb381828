// Runs the runner's step text.step, with text.input as its standard input, and
// reports what it prints. A failure is reported too, to keep its words exact.
const input = "/tmp/berth-copy-input";
await writeFile(input, text.input);
await report(
  await bash({ command: `/berth/runner copy ${text.step} <${input}`, timeoutMs: 30 * 60 * 1000 }).then(
    (output) => ({ output }),
    (/** @type {Error & {output?: string}} */ error) => ({ failure: error.output || error.message }),
  ),
);
