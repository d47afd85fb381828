return JSON.stringify({
  contents: await bash("bin/greet; cat build.log"),
  draft: await readFile("draft.txt"),
  todos: await listTodos(),
});
