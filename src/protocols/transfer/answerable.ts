import { malformed } from "../../base/errors.js";
import { IdTable } from "../../base/id-table.js";
import type { U64 } from "../../base/u64.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";

interface Message {
  readonly peer: Peer;
  readonly senderRequest: U64;
  onPush(): boolean;
  onWithdrawn(cut: boolean): void;
}

/** The unfinished messages that their ucxjs senders can still push or withdraw, by the sender's id. */
export class Answerable {
  private readonly byPeer: PerPeer<IdTable<Message>>;

  constructor(peers: PeerTable) {
    this.byPeer = peers.perPeer(() => new IdTable());
  }

  /** Refuses a message before it can be matched to a receive. */
  check(peer: Peer, id: U64): void {
    if (peer.isUcxjs && id !== 0 && (typeof id !== "number" || this.find(peer, id)))
      throw malformed("the id of a message is too large, or in use");
  }

  add(message: Message): void {
    const { peer, senderRequest: id } = message;
    if (peer.isUcxjs && id !== 0) this.byPeer.of(peer).add(Number(id), message);
  }

  delete({ peer, senderRequest: id }: Message): void {
    if (peer.isUcxjs && id !== 0) this.byPeer.of(peer).delete(Number(id));
  }

  find(peer: Peer, id: U64): Message | undefined {
    return typeof id === "number" ? this.byPeer.of(peer).get(id) : undefined;
  }
}
