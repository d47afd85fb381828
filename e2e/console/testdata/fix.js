const fair = "[cents // parts + (i < cents % parts) for i in range(parts)]";
const content = (await readFile("invoice.py")).replace("[cents // parts] * parts", fair);
await writeFile({ path: "invoice.py", content });
await updateTodo({ id: 2, completed: true });
return await bash("python3 -B -m unittest 2>&1 | tail -n 3");
