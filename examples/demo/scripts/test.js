return await bash("python3 -m unittest");
