const [tests, source] = await Promise.all([
  bash("python3 -m unittest").catch((error) => error.output),
  readFile("tides.py"),
]);
console.log(tests, source);
