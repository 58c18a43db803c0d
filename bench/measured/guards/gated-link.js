// Two workers, joined over TCP through a relay that can hold what the first sends.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { createWorker, importRpc } from "../library.js";
import { HOST } from "./traffic.js";

const { createClient, serve } = await importRpc();
const API = {
  echo: (value) => value,
  async *once(value) {
    yield value;
  },
};

export class Link {
  #relay;
  #sockets;
  #client;

  static async open() {
    const link = new Link();
    await link.#join();
    return link;
  }

  /** Made on first use, so that the other piles do not have calls among their protocols. */
  get client() {
    return (this.#client ??= createClient(this.near));
  }

  serve() {
    serve(this.far, API);
  }

  hold() {
    this.#sockets[0].unpipe();
  }

  release() {
    this.#sockets[0].pipe(this.#sockets[1]);
  }

  close() {
    this.#relay.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  async #join() {
    const options = { transports: ["tcp"], spinUs: 0, rendezvousThreshold: 64, onWarning() {} };
    [this.a, this.b] = await Promise.all([createWorker(options), createWorker(options)]);
    const { port } = (this.listener = await this.b.listen());
    this.#relay = createServer({ noDelay: true }, (socket) => {
      this.#sockets = [socket, connect({ host: HOST, port, noDelay: true })];
      for (const each of this.#sockets) each.on("error", () => {});
      socket.pipe(this.#sockets[1]).pipe(socket);
    });
    await once(this.#relay.listen(0, HOST), "listening");
    [this.near, this.far] = await Promise.all([
      this.a.connect({ port: this.#relay.address().port }),
      this.listener.accept(),
    ]);
    this.ownListener = await this.a.listen();
    this.ownRegion = this.a.mapMemory(new Uint8Array(8));
    this.remote = this.near.remoteMemory(this.b.mapMemory(new Uint8Array(64)));
    this.ownRemote = this.far.remoteMemory(this.ownRegion);
  }
}
