const MAX_WAIT_MS = 0.01;
/** A miss weighs as much as this many hits, so most first reads come just late enough. */
const LENGTHEN_MS = 0.0002;
const SHORTEN_MS = LENGTHEN_MS / 6;

/**
 * A read that finds nothing throws, which takes about as long as a round trip on loopback, and an
 * answer that arrives meanwhile has to wait. So the first read after a write is put off until the
 * answer is usually there.
 */
export class ReadTiming {
  private waitMs = 0;
  /** 0 once the first read is done. */
  private firstReadAt = 0;

  /** Of several writes, the first is answered first. */
  onWrite(now: number): void {
    this.firstReadAt ||= now + this.waitMs;
  }

  isTooEarly(now: number): boolean {
    return now < this.firstReadAt;
  }

  onRead(found: boolean): void {
    if (this.firstReadAt === 0) return;
    this.firstReadAt = 0;
    this.waitMs = found
      ? Math.max(0, this.waitMs - SHORTEN_MS)
      : Math.min(MAX_WAIT_MS, this.waitMs + LENGTHEN_MS);
  }
}
