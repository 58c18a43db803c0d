/** How the bytes of a message travel inside an object. Each kind has a tag of its own. */
export interface ObjectKind {
  readonly tag: bigint;
  readonly richTypes: boolean;
  wrap(bytes: Uint8Array): unknown;
  /** Gives the bytes, if the value has the shape that was sent. */
  unwrap(value: unknown): unknown;
}

/** The most that encoding adds to the bytes. Its exact form is the codec's own business. */
export const MAX_OBJECT_OVERHEAD = 32;

export const OBJECT_KINDS: readonly ObjectKind[] = [
  {
    tag: 4n,
    richTypes: false,
    wrap: (bytes) => ({ list: [bytes, -1] }),
    unwrap(value) {
      const list = (value as { list?: unknown[] } | null)?.list;
      return list?.length === 2 && list[1] === -1 ? list[0] : undefined;
    },
  },
  {
    tag: 5n,
    richTypes: true,
    wrap: (bytes) => new Map([[1n, bytes]]),
    unwrap: (value) => (value instanceof Map && value.size === 1 ? value.get(1n) : undefined),
  },
];
