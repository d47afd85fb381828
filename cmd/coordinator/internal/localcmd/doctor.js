// Says which of the programs that helpers rely on are in the image.

/** @type {Record<string, string>} commands that succeed if the program is there */
const probes = {
  git: "git --version",
  rg: "rg --version",
  ipykernel: `python3 -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("ipykernel"))'`,
};

await bash("exit 0"); // without a shell, nothing works

const found = [];
for (const [name, command] of Object.entries(probes)) {
  found.push(await bash(command).then(() => `${name} found`, () => `${name} missing`));
}
return found.join(", ");
