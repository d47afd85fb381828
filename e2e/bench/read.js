/** @type {string[]} */
const files = await Promise.all(Array.from({ length: 100 }, (_, i) => readFile(`${i}.txt`)));
return files.reduce((total, file) => total + file.length, 0);
