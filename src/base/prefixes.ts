export const MAX_PREFIX_BYTES = 512;

/**
 * Views of a buffer's first bytes, for lending out one short message at a time. Each is made once: a
 * new view for every message would cost more than copying the message does.
 */
export class Prefixes {
  private readonly views = new Array<Uint8Array | undefined>(MAX_PREFIX_BYTES + 1);

  constructor(private readonly bytes: Uint8Array) {}

  of(length: number): Uint8Array {
    const { bytes } = this;
    return (this.views[length] ??= new Uint8Array(bytes.buffer, bytes.byteOffset, length));
  }
}
