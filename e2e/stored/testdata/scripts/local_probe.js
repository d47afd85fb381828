const before = await readFile("greeting.txt");
await resolve({ action: "apply" });
return JSON.stringify({
  greeting: { before, after: await readFile("greeting.txt") },
  todos: await listTodos(),
  artifacts: await bash("cd /artifacts; for f in $(find . -type f | sort); do wc -c $f; tail -c 25 $f; done"),
  notes: await bash("cat ~/note /tmp/note"),
});
