await addTodo("Remove what is old");
console.log(await readFile("notes.txt"));
await removeFile("notes.txt").catch((error) => console.log(error.message));
await removeFile("old.txt");
await updateTodo({ id: 1, completed: true });
await bash("sed -i s/two/TWO/ notes.txt; curl --silent http://OTHER_HOST/");
return await delegate("Count the lines of notes.txt");
