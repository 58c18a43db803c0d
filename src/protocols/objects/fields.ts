// Giving an object fields whose names the program or a peer chose. Plain assignment is not enough.

export type Fields = Record<string, unknown>;

/** The highest index that an array can have. */
const LAST_INDEX = 2 ** 32 - 2;

/** Whether a key may be one that V8 stores as an array's index. */
export function startsWithDigit(key: string): boolean {
  const first = key.charCodeAt(0);
  return first >= 0x30 && first <= 0x39;
}

export function define(target: object, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

/**
 * Given the key "1001", V8 makes room for 1,500 items, unless the object has had a very high index.
 * It then keeps such keys in a table, as it does for `JSON.parse`.
 */
export function expectIndexes(target: object): void {
  const indexed = target as Record<number, unknown>;
  indexed[LAST_INDEX] = undefined;
  Reflect.deleteProperty(indexed, LAST_INDEX);
}

/** An object whose own fields these are, be one of them `__proto__` or a number. */
export function objectOf(keys: readonly string[], values: readonly unknown[]): Fields {
  const object: Fields = {};
  if (keys.some(startsWithDigit)) expectIndexes(object);
  keys.forEach((key, index) => {
    if (key === "__proto__") define(object, key, values[index], true);
    else object[key] = values[index];
  });
  return object;
}

/** Whether a decoded value is an object of fields, and so no string or array with a key for each byte. */
export function isFields(value: unknown): value is Fields {
  return (
    typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype
  );
}
