/** Built-in methods that goja lacks. */
(function () {
  /**
   * Array.fromAsync.
   * @param {AsyncIterable<unknown> | Iterable<unknown> | ArrayLike<unknown>} items
   * @param {(item: unknown, index: number) => unknown} [map]
   * @param {unknown} [self]
   */
  async function fromAsync(items, map = (item) => item, self) {
    const result = [];
    // Async generators that were lowered for goja use the registered symbol.
    const open = items[Symbol.asyncIterator ?? Symbol.for("Symbol.asyncIterator")];
    if (!open) {
      for (const item of items[Symbol.iterator] ? items : Array.from(items)) {
        result.push(await map.call(self, await item, result.length));
      }
      return result;
    }
    const iterator = open.call(items);
    for (let step = await iterator.next(); !step.done; step = await iterator.next()) {
      try {
        result.push(await map.call(self, step.value, result.length));
      } catch (error) {
        await iterator.return?.();
        throw error;
      }
    }
    return result;
  }

  const currencies = { USD: "$", EUR: "€", GBP: "£" };
  const supported = ["style", "currency", "useGrouping", "minimumIntegerDigits", "minimumFractionDigits", "maximumFractionDigits"];

  /**
   * Returns the digits of |value| × 10^power, rounded half up. It works on the
   * decimal form, in which 1.005 is exactly half way.
   * @param {number | bigint} value @param {number} power
   */
  function scaledDigits(value, power) {
    const [mantissa, exponent = 0] = String(value < 0 ? -value : value).split("e");
    const [whole, fraction = ""] = mantissa.split(".");
    const shift = power + Number(exponent) - fraction.length;
    const unit = 10n ** BigInt(Math.abs(shift));
    const digits = BigInt(whole + fraction);
    return String(shift >= 0 ? digits * unit : (digits + unit / 2n) / unit);
  }

  /** @param {string} what @returns {never} */
  function refuse(what) {
    throw new RangeError(`toLocaleString does not support ${what}: it has "en-US" with ${supported.join(", ")}`);
  }

  /**
   * toLocaleString of Number and BigInt. It refuses what it would get wrong.
   * @this {number | bigint} @param {string | string[]} [locales] @param {Intl.NumberFormatOptions} [options]
   */
  function toLocaleString(locales, options = {}) {
    const locale = [locales].flat()[0] ?? "en";
    if (!/^(default|en(-US|-GB)?)$/i.test(locale)) refuse(`the locale ${locale}`);
    for (const key of Object.keys(options)) if (!supported.includes(key)) refuse(`the option ${key}`);

    const { style = "decimal", currency, useGrouping = true, minimumIntegerDigits = 1 } = options;
    const defaults = { decimal: [0, 3], percent: [0, 0], currency: [2, 2] }[style] ?? refuse(`the style ${style}`);
    const prefix = style === "currency" ? (currencies[currency] ?? refuse(`the currency ${currency}`)) : "";
    const least = options.minimumFractionDigits ?? Math.min(defaults[0], options.maximumFractionDigits ?? Infinity);
    const most = options.maximumFractionDigits ?? Math.max(defaults[1], least);
    if (!(0 <= least && least <= most && most <= 100)) throw new RangeError("The fraction digits are out of range");

    const value = this.valueOf();
    let text = Number.isNaN(value) ? "NaN" : "∞";
    if (typeof value === "bigint" || Number.isFinite(value)) {
      const digits = scaledDigits(value, most + (style === "percent" ? 2 : 0)).padStart(most + minimumIntegerDigits, "0");
      const whole = digits.slice(0, digits.length - most);
      const fraction = digits.slice(whole.length).replace(/0+$/, "").padEnd(least, "0");
      text = (useGrouping ? whole.replace(/\B(?=(\d{3})+$)/g, ",") : whole) + (fraction && "." + fraction);
    }
    return (value < 0 || Object.is(value, -0) ? "-" : "") + prefix + text + (style === "percent" ? "%" : "");
  }

  return { fromAsync, toLocaleString };
});
