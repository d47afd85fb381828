const source = await readFile("tides.py");
const fixed = source.replace(
  "    return ordered[middle]\n",
  "    if len(ordered) % 2 == 0:\n" +
    "        return (ordered[middle - 1] + ordered[middle]) / 2\n" +
    "    return ordered[middle]\n",
);
await writeFile({ path: "tides.py", content: fixed });
console.log(await bash("python3 -m unittest"));
