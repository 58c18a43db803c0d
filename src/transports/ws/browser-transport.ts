import { isShared } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { abortable } from "../../base/operation.js";
import type { Cancel, Scheduler } from "../../base/scheduler.js";
import type { Pipe } from "../pipe.js";
import type { Server, TransportKind, Web, WebDial } from "../transport.js";
import { MessagePipe, NORMAL_CLOSURE } from "./message-pipe.js";

/** A browser has no event for room in a socket, so it is polled; this much must last in between. */
const HIGH_WATER_BYTES = 4 * 1024 * 1024;
const POLL_MS = 4;

class BrowserPipe extends MessagePipe {
  private cancelPoll: Cancel | undefined = undefined;

  constructor(
    private readonly socket: WebSocket,
    private readonly scheduler: Scheduler,
    grantsMemory: boolean,
  ) {
    super(grantsMemory);
    socket.binaryType = "arraybuffer";
    socket.onclose = ({ code }) => this.onClosed(code);
    socket.onmessage = ({ data }: { data: ArrayBuffer | string }) => {
      if (typeof data === "string") this.onText();
      else this.onBinary(new Uint8Array(data));
      this.checkRoom(); // A hidden tab's timers are slowed, but its messages are not.
    };
  }

  setPaused(): void {
    // A page cannot stop reading. Credit holds the server back instead.
  }

  protected hasRoom(): boolean {
    const { socket } = this;
    return socket.readyState === socket.OPEN && socket.bufferedAmount < HIGH_WATER_BYTES;
  }

  /** The browser makes the copy, but takes no shared memory. */
  protected sendCopy(bytes: Uint8Array): void {
    this.socket.send(isShared(bytes) ? bytes.slice() : bytes);
  }

  protected watchForRoom(): void {
    this.cancelPoll ??= this.scheduler.after(POLL_MS, () => {
      this.cancelPoll = undefined;
      this.checkRoom();
    });
  }

  protected closeSocket(): void {
    this.cancelPoll?.();
    this.socket.close(NORMAL_CLOSURE);
  }
}

/** The platform's own WebSocket, which can only dial. */
export const ws: TransportKind<{ readonly loop: Scheduler }> = {
  name: "ws",
  open: ({ loop }) => ({ web: new BrowserWeb(loop) }),
};

class BrowserWeb implements Web {
  constructor(private readonly scheduler: Scheduler) {}

  async connect({ url, headers, tls, grantMemory }: WebDial, signal: AbortSignal): Promise<Pipe> {
    if (headers || tls)
      throw unsupported("a browser sets headers and tls itself; use a cookie or the URL's query");
    signal.throwIfAborted();
    const socket = new WebSocket(url);
    const opened = new Promise<Pipe>((resolve, reject) => {
      socket.onopen = () => resolve(new BrowserPipe(socket, this.scheduler, grantMemory));
      socket.onerror = () => {
        const message =
          "cannot open the WebSocket: the server is out of reach, or refused this page";
        reject(new UcxError("UCS_ERR_NOT_CONNECTED", message));
      };
    });
    return abortable(opened, signal, () => socket.close());
  }

  listen(): Promise<Server> {
    return Promise.reject(unsupported("a browser cannot listen; connect to a URL"));
  }
}

function unsupported(message: string): UcxError {
  return new UcxError("UCS_ERR_UNSUPPORTED", message);
}
