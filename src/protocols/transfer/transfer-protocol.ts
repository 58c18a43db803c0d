import { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { readChannel } from "../peer/control.js";
import type { Peer } from "../peer/peer.js";
import type { Protocol } from "../peer/protocol.js";
import { FrameId } from "../wire/frame-ids.js";
import { isToHostMemory } from "../wire/rkey.js";
import { Arrival, type Envelope } from "./arrival.js";
import { MessageSend, SYNCHRONOUS, type Opcode } from "./message-send.js";
import { downloadFrames } from "./pieces.js";
import type { TransferTables } from "./transfer-tables.js";

/** The envelope of a rendezvous, given what its protocol reads of the announcement. */
export type Announcement = (key: U64, header: Uint8Array) => Envelope;

/** A protocol whose messages can go by rendezvous. */
export interface Announced {
  /** The eight bytes at `identity` in `frame` say which message it is. A header ends the frame. */
  onAnnounced(peer: Peer, frame: Reader, identity: number, announcement: Announcement): void;
}

/** Rendezvous, and the data that follows a request: what tags, active messages and gets share. */
export class TransferProtocol implements Protocol {
  constructor(
    private readonly tables: TransferTables,
    private readonly byOpcode: Readonly<Record<Opcode, Announced>>,
  ) {}

  readonly frames: Protocol["frames"] = {
    ...downloadFrames,

    [FrameId.RendezvousAnnounce]: (source, frame) => {
      const identity = frame.skip(8);
      const peer = source.addressee(frame.u64());
      const senderRequest = frame.u64();
      frame.skip(8); // The sender's address, which tcp cannot read from.
      const length = frame.size();
      const kind = frame.u8();
      const synchronous = source.isUcxjs && kind >= SYNCHRONOUS;
      const opcode = synchronous ? kind - SYNCHRONOUS : kind;
      if (!(opcode in this.byOpcode))
        throw new UcxError("UCS_ERR_UNSUPPORTED", `a rendezvous of unknown kind ${opcode}`);
      const announcement: Announcement = (key, header) => ({
        key,
        header,
        length,
        rendezvous: true,
        synchronous,
        senderRequest,
      });
      if (peer) this.byOpcode[opcode as Opcode].onAnnounced(peer, frame, identity, announcement);
    },

    [FrameId.RendezvousReady](source, frame) {
      const send = source.host.requests.find(frame.u64(), source, MessageSend);
      const requestId = frame.u64();
      const address = frame.u64();
      const size = frame.size();
      const offset = frame.size();
      // Native writes a put with memcpy, and only data frames with what its memory type needs.
      const takesPut = source.isUcxjs || isToHostMemory(frame);
      send?.onReady({ requestId, address: takesPut ? address : 0 }, offset, size);
    },

    [FrameId.RendezvousDone](source, frame) {
      const send = source.host.requests.find(frame.u64(), source, MessageSend);
      const status = frame.i8();
      send?.onDone(status);
    },

    [FrameId.Push]: (source, frame) => {
      const backlog = source.inflow.backlogs[readChannel(frame)];
      const message = this.tables.answerable.find(source, frame.u64());
      const length = frame.size();
      if (!message?.onPush()) backlog.pass(length, 0);
    },

    [FrameId.Withdraw]: (source, frame) => {
      const message = this.tables.answerable.find(source, frame.u64());
      const cut = frame.u8() !== 0;
      message?.onWithdrawn(cut);
    },

    [FrameId.RendezvousWritten](source, frame) {
      source.host.requests.find(frame.u64(), source, Arrival)?.onWritten();
    },

    [FrameId.RendezvousLoan](source, frame) {
      source.host.requests.find(frame.u64(), source, Arrival)?.onLoan();
    },
  };

  onWired(peer: Peer, lane: Lane): void {
    // An endpoint that is joined to itself would be its own borrower.
    if (!peer.profile.isSelf) this.tables.loans.of(peer).open(lane);
  }

  onEnd(peer: Peer): Steps {
    return this.tables.loans.of(peer).close();
  }
}
