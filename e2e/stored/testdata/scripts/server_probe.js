return JSON.stringify({
  files: (await bash("find . -mindepth 1 -printf '%P %y %m %l\\n'")).trimEnd().split("\n").sort(),
  contents: await bash("bin/greet; cat link privé.txt /artifacts/report.txt"),
  modified: await bash("stat -c %Y greeting.txt"),
  todos: await listTodos(),
  secret: await bash('test -n "$TOKEN" && echo "has a placeholder"'),
});
