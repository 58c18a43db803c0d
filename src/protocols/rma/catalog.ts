import { eachIn, type Steps } from "../../base/ready-queue.js";
import type { Scheduler } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { Group, SideChannel } from "../../transports/pipe.js";
import {
  accessEnded,
  clearWritten,
  createFlags,
  FLAG_WORDS,
  isRecalled,
  Loan,
  recall,
} from "../transfer/loans.js";

// A busy thread cannot hand over a buffer, so a worker lists its shared regions before they are
// wanted. A listing is posted once, to a group, and each thread keeps it once for all its workers.
// Notes can overtake each other on the way, so only the flags say whether a listing still holds.

/** The flags of so many listings share a buffer, as a buffer costs more than its listing does. */
const PAGE_LISTINGS = 128;
const LISTINGS_PER_NOTE = 4096;
const LISTING_WEIGHT = 1024;
const MAX_SERIAL = 2 ** 31 - 1;

type Listing = readonly [
  address: number,
  serial: number,
  buffer: ArrayBufferLike,
  byteOffset: number,
  length: number,
  readOnly: boolean,
  page: ArrayBufferLike,
];

interface CatalogNote {
  /** The owner's first note to a peer. */
  readonly invitation?: { readonly group: string; readonly gate: Int32Array };
  /** The peer's answer. Until that, notes for the group go to it directly too. */
  readonly joined?: true;
  readonly listed?: readonly Listing[];
  readonly unlisted?: number;
}

function flagsOf([, serial, , , , , page]: Listing): Int32Array {
  return new Int32Array(page, (serial % PAGE_LISTINGS) * FLAG_WORDS * 4, FLAG_WORDS);
}

/** A worker's shared regions, as it lists them for the peers on other threads. */
export class Catalog {
  private readonly listings = new Map<U64, Listing>();
  /** Each peer's own flags, until it is out of its last access. */
  private readonly gates = new Map<SideChannel, Int32Array>();
  private readonly unjoined = new Set<SideChannel>();
  private group: Group | undefined = undefined;
  private page: ArrayBufferLike | undefined = undefined;
  private serial = 0;

  constructor(private readonly name: string) {}

  list(address: number, bytes: Uint8Array, readOnly: boolean): void {
    const serial = (this.serial = (this.serial % MAX_SERIAL) + 1);
    if (!this.page || serial === 1 || serial % PAGE_LISTINGS === 0)
      this.page = new SharedArrayBuffer(PAGE_LISTINGS * FLAG_WORDS * 4);
    const { buffer, byteOffset, length } = bytes;
    const listing: Listing = [address, serial, buffer, byteOffset, length, readOnly, this.page];
    this.listings.set(address, listing);
    this.announce({ listed: [listing] });
  }

  /** Gives a promise for each access to the region that is still under way. */
  unlist(address: number): Promise<void>[] {
    const listing = this.listings.get(address);
    if (!listing) return [];
    this.listings.delete(address);
    recall(flagsOf(listing));
    this.announce({ unlisted: address });
    return [...this.gates].flatMap(([peer, gate]) => accessEnded(gate, peer, listing[1]) ?? []);
  }

  /** Gives whether a peer had noted a write to the region. */
  clearWritten(address: U64): boolean {
    const listing = this.listings.get(address);
    return listing !== undefined && clearWritten(flagsOf(listing));
  }

  /** The invitation goes at once, and the listings in steps. */
  invite(peer: SideChannel): Steps {
    const gate = createFlags();
    this.group ??= peer.join(this.name);
    this.gates.set(peer, gate);
    this.unjoined.add(peer);
    peer.listen((note) => (note as CatalogNote).joined && this.unjoined.delete(peer));
    peer.post({ invitation: { group: this.name, gate } } satisfies CatalogNote);
    return this.postListings(peer);
  }

  private *postListings(peer: SideChannel): Steps {
    const listings = [...this.listings.values()];
    for (let at = 0; at < listings.length; at += LISTINGS_PER_NOTE) {
      if (at > 0) yield LISTINGS_PER_NOTE * LISTING_WEIGHT;
      peer.post({ listed: listings.slice(at, at + LISTINGS_PER_NOTE) } satisfies CatalogNote);
    }
  }

  /** Shuts a peer out. `onWritten` is told of the writes that it may have noted and not reported. */
  *dismiss(peer: SideChannel, onWritten: (address: U64) => void): Steps {
    const gate = this.gates.get(peer);
    if (!gate) return;
    recall(gate);
    this.unjoined.delete(peer);
    const access = accessEnded(gate, peer);
    if (access) void access.then(() => this.forget(peer));
    else this.forget(peer);
    yield* eachIn(this.listings.keys(), (address) => {
      if (this.clearWritten(address)) onWritten(address);
    });
  }

  private announce(note: CatalogNote): void {
    for (const peer of this.unjoined) peer.drain();
    for (const peer of this.unjoined) peer.post(note);
    this.group?.post(note);
  }

  private forget(peer: SideChannel): void {
    this.gates.delete(peer);
    if (this.gates.size > 0) return;
    this.group?.close();
    this.group = undefined;
  }
}

/** One thread's copy of a catalog. */
class CatalogCopy {
  /** By thread, and then by the group's name. */
  private static readonly all = new WeakMap<Scheduler, Map<string, CatalogCopy>>();
  private readonly listings = new Map<U64, Listing>();
  private last: Listing | undefined = undefined;
  private readers = 0;

  private constructor(
    private readonly group: Group,
    private readonly onUnread: () => void,
  ) {
    group.listen((note) => this.update(note as CatalogNote));
  }

  /** `close` must follow. */
  static open(thread: Scheduler, name: string, channel: SideChannel): CatalogCopy {
    const copies = CatalogCopy.all.get(thread) ?? new Map<string, CatalogCopy>();
    const copy = copies.get(name) ?? new CatalogCopy(channel.join(name), () => copies.delete(name));
    CatalogCopy.all.set(thread, copies.set(name, copy));
    copy.readers++;
    return copy;
  }

  find(address: U64): Listing | undefined {
    if (!this.listings.has(address)) this.group.drain();
    return this.listings.get(address);
  }

  update({ listed = [], unlisted }: CatalogNote): void {
    if (unlisted !== undefined) this.listings.delete(unlisted);
    for (const listing of listed)
      if (!this.listings.has(listing[0]) && !isRecalled(flagsOf(listing))) this.keep(listing);
  }

  close(): void {
    if (--this.readers > 0) return;
    this.group.close();
    this.onUnread();
  }

  /** Each note brings a new object for its page, and one is enough. */
  private keep(listing: Listing): void {
    const [address, serial, buffer, byteOffset, length, readOnly, page] = listing;
    const { last } = this;
    const follows = last?.[1] === serial - 1 && serial % PAGE_LISTINGS !== 0;
    const kept = follows ? last[6] : page;
    this.listings.set(
      address,
      (this.last = [address, serial, buffer, byteOffset, length, readOnly, kept]),
    );
  }
}

/** A peer's catalog, as one of our endpoints may use it. */
export class CatalogReader {
  private access: { readonly copy: CatalogCopy; readonly gate: Int32Array } | undefined = undefined;
  private closed = false;

  constructor(
    private readonly channel: SideChannel,
    private readonly thread: Scheduler,
  ) {
    channel.listen((note) => this.onNote(note as CatalogNote));
  }

  borrow(address: U64): Loan | undefined {
    if (!this.access?.copy.find(address)) this.channel.drain();
    const listing = this.access?.copy.find(address);
    if (!listing) return undefined;
    const [, serial, buffer, byteOffset, length, readOnly] = listing;
    const bytes = new Uint8Array(buffer, byteOffset, length);
    return new Loan(bytes, readOnly, flagsOf(listing), this.access?.gate, serial);
  }

  close(): void {
    this.closed = true;
    this.access?.copy.close();
    this.access = undefined;
  }

  private onNote(note: CatalogNote): void {
    const { invitation } = note;
    if (!invitation || this.closed) {
      this.access?.copy.update(note);
      return;
    }
    const copy = CatalogCopy.open(this.thread, invitation.group, this.channel);
    this.access = { copy, gate: invitation.gate };
    this.channel.post({ joined: true } satisfies CatalogNote);
  }
}
