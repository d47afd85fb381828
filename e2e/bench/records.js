/** @type {{id: number, email: string, score: number}[]} */
const records = JSON.parse(await readFile("records.json"));
records.sort((a, b) => a.score - b.score);
const found = records.filter((record) => /^[a-c]\w*7@example\.org$/.test(record.email));
return `${found.length} of ${records.length}, from ${found[0].id}`;
