await addTodo(text.markup);
console.log(text.markup);
await writeFile({ path: `${text.tag} é"\n${text.hidden}`, content: `${text.markup}\n${text.hidden}\r\ndiff --git a/forged b/forged\n` });
await bash("head -c 16 /dev/zero > 'with space.bin'");
await removeFile(text.tag + text.hidden).catch(() => {});
await delegate(text.markup);
