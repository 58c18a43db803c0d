// Captured from UCXX 0.51 and ucx-py 0.44.
const bytes = (hex: string) => Buffer.from(hex.replaceAll(" ", ""), "hex");

export const HANDSHAKES = [
  {
    from: "a UCXX listener",
    library: "ucxx",
    record: bytes("3f44e40e19b13fa0 ef836a37fddd9a57"),
    message: 0xa03fb1190ee4443fn,
  },
  {
    from: "a UCXX client",
    library: "ucxx",
    record: bytes("78789b6aaab8dc56 b581e85180c6ff3e"),
    message: 0x56dcb8aa6a9b7878n,
  },
  {
    from: "a ucx-py listener",
    library: "ucx-py",
    record: bytes("23495d2b9870249d 4adba9185f1b72c0 afa0cd1fdb778d11"),
    message: 0x9d2470982b5d4923n,
    control: 0xc0721b5f18a9db4an,
  },
  {
    from: "a ucx-py client",
    library: "ucx-py",
    record: bytes("b383fb0607c29c9c 8a9272fdd81d2aa0 c64fe9dee014b954"),
    message: 0x9c9cc20706fb83b3n,
    control: 0xa02a1dd8fd72928an,
  },
] as const;

export const USER_TAGS = {
  messageTag: 0x9e50d1a72aeb9836n,
  onTheWire: [
    [0n, 0x6c07558d833c6975n],
    [2n ** 61n - 1n, 0x6c07558d833c6975n],
    [7n, 0xdbb7ef8e2977edd4n],
    [2n ** 64n - 1n, 0xdbb7ef8e2977edd4n],
    [2n ** 61n - 2n, 0xf7b1331cdd770d6en],
    [-1n, 0x08ce50c10817254en],
    [-5n, 0x4101ae0613774091n],
  ],
} as const;

/** `send_obj(b"hello")`. */
export const OBJECT = [bytes("0500000000000000"), bytes("68656c6c6f")];

/** The SHA-1 of each `send_multi` header, for parts of these lengths. */
export const MULTI_HEADERS = [
  { lengths: [3, 0, 70000], hashes: ["16b569c52f421e7b00e8632f7d1dc10ef12923b0"] },
  { lengths: [5], hashes: ["a170d90a0c38f9cfeba5b7e34426b65dabbad7af"] },
  { lengths: Array(100).fill(2), hashes: ["9a461be2f87899dbba60f8c98e3509e8d0f13cf6"] },
  {
    lengths: Array(101).fill(1),
    hashes: [
      "7ff8427de5a9e7d75e7a4f2dfeb678868c8ab0b8",
      "bea7068a33b88c70922e891131f154f63e59972e",
    ],
  },
];

/** ucx-py's, after a `send`, a `send_obj` and an `am_send`. */
export const GOODBYE = bytes("0100000000000000 0400000000000000");
