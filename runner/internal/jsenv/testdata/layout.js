// Values of every size and shape, from a fixed seed.
let seed = 7;
const below = (n) => (seed = (seed * 48271) % 2147483647) % n;
const several = (most, make) => Array.from({ length: below(most) }, make);
const word = () => "abcdefghijklmnopqrstuvwxyz".slice(0, 1 + below(below(4) ? 6 : 26));
const leaves = [word, () => below(10 ** below(7)), () => null, () => [], () => ({}), () => new Date(0)];
const branches = [
  (inner) => several(9, inner),
  () => several(40, leaves[below(2)]),
  (inner) => Object.fromEntries(several(5, () => [word(), inner()])),
  (inner) => new Map(several(3, () => [word(), inner()])),
  (inner) => new Set(several(3, inner)),
];
const value = (depth) => (depth && below(5) ? branches[below(5)](() => value(depth - 1)) : leaves[below(6)]());
for (let i = 0; i < 20; i++) console.log(value(1 + below(5)));
