// Reports a repository's configuration file, in whatever encoding it was saved.
try {
  const value = await readFile(text.path);
  await report(value === null ? {error: "no such file in the workspace"} : {value});
} catch (error) {
  await report({error: error.message});
}
