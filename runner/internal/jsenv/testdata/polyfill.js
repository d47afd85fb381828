console.log([1234567.8915, -0.0001, 1e21, 1e-7, NaN, -Infinity, 12345n].map((n) => n.toLocaleString()).join(" "));
console.log((1.005).toLocaleString("en-US", { maximumFractionDigits: 2 }), (5).toLocaleString(undefined, { minimumFractionDigits: 2 }));
console.log((0.256).toLocaleString("en", { style: "percent" }), (-1234.5).toLocaleString("en-US", { style: "currency", currency: "USD" }));
const names = ["a10", "a2", "B1", "a0", "a1", "a0b", "a", "v1.10.0", "v1.0.10", "v1.9.0", "v1.0.2", "10", "0", "9"];
console.log(names.sort((a, b) => a.localeCompare(b, undefined, { numeric: true })).join(" "));
console.log(names.sort((a, b) => a.localeCompare(b)).join(" "));
for (const sensitivity of ["base", "accent", "case", "variant"]) {
  console.log(sensitivity, ["A", "á", "b"].map((other) => "a".localeCompare(other, "en", { sensitivity })));
}
