await addTodo("Offer the changes");
await writeFile({ path: "greeting.txt", content: "hello, world\n" });
await writeFile({ path: "bin/greet", content: "#!/bin/sh\ncat greeting.txt\n" });
await bash("chmod 755 bin/greet; rm draft.txt; echo 'left out of the diff' > build.log");
