await addTodo("Greet again");
await writeFile({ path: "greeting.txt", content: "hello, world\n" });
await writeFile({ path: "bin/greet", content: "#!/bin/sh\ncat greeting.txt\n" });
await writeFile({ path: "privé.txt", content: "for the owner\n" });
await writeFile({ path: "/artifacts/report.txt", content: "a report\n" });
await bash("chmod 755 bin/greet; chmod 600 privé.txt; mkdir -m 750 empty; ln -s greeting.txt link");
await bash("touch -d @1700000000 greeting.txt");
