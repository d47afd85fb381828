for (const todo of ["Reproduce the lost cent", "Fix split()", "Remove the workaround"]) await addTodo(todo);
const failure = await bash("python3 -B -m unittest").catch((error) => error.output);
await updateTodo({ id: 1, completed: true });
return failure;
