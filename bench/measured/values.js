// The values that programs send. Each is made afresh from a fixed seed, so every contestant has the same.

let seed = 0;
const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
const times = (length, make) => Array.from({ length }, (_, index) => make(index));
const LETTERS = "etaoinshrdlu";
const word = () => times(3 + random(7), () => LETTERS[random(LETTERS.length)]).join("");
const prose = (words, rare) =>
  times(words, (index) => (index % 400 === 7 ? rare : word())).join(" ");

const record = (id) => ({
  id,
  name: `${word()} ${word()}`,
  email: `${word()}@example.com`,
  active: random(2) === 0,
  score: random(100_000) / 100,
  created: 1_700_000_000_000 + random(1e9),
  role: ["admin", "editor", "reader"][random(3)],
});

function tree(nodes) {
  const all = times(nodes, (id) => ({ id, label: word(), children: [] }));
  for (let id = 1; id < nodes; id++) all[(id - 1) >> 2].children.push(all[id]);
  return all[0];
}

const TUNED = {
  "two-fields": () => ({ a: 20, b: 22 }),
  "100-records": () => times(100, record),
  "10k-records": () => times(10_000, record),
  tree: () => tree(1000),
  "5k-keys": () => Object.fromEntries(times(5000, (index) => [`${word()}${index}`, random(1e6)])),
  "20k-numbers": () => times(20_000, () => random(1e9) / 1000),
  text: () => prose(38_500, "café"),
  "4m-floats": () => new Float32Array(1024 * 1024).fill(1.5),
  "200-arrays": () => times(200, (index) => new Uint8Array(4096).fill(index)),
};

/** Tuned on as well, but no part of any mean. */
const FURTHER = {
  "map-of-dates": () => new Map(times(1000, (id) => [id, new Date(1.7e12 + random(1e9))])),
};

/** No change was chosen by its effect on these. */
const HELD_OUT = {
  request: () => ({
    method: "POST",
    url: `/api/${word()}/${random(1e6)}`,
    headers: Object.fromEntries(times(12, () => [`x-${word()}`, word()])),
    body: prose(150, "naïve"),
  }),
  events: () =>
    times(300, (id) => ({
      at: new Date(1.7e12 + id),
      tags: new Set(times(3, word)),
      user: { id },
    })),
  "5k-words": () => times(5000, word),
  "wide-text": () => prose(20_000, "東京"),
  points: () => times(3000, () => [random(36_000) / 100, random(18_000) / 100]),
  image: () => ({ width: 320, height: 240, pixels: new Uint8ClampedArray(307_200).fill(7) }),
};

export const [TUNED_KINDS, FURTHER_KINDS, HELD_OUT_KINDS] = [TUNED, FURTHER, HELD_OUT].map(
  Object.keys,
);

export function createValue(kind) {
  seed = 1;
  return { ...TUNED, ...FURTHER, ...HELD_OUT }[kind]();
}
