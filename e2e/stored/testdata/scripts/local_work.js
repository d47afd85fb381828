await addTodo("Read the greeting");
await addTodo("Reword it");
await updateTodo({ id: (await listTodos())[0].id, completed: true });
await bash("echo 'kept at home' > ~/note; echo 'kept in tmp' > /tmp/note; echo 'a plan' > plan.txt");
console.log(await delegate("Review greeting.txt."));
console.log("~".repeat(40000), "the end of a long output");
