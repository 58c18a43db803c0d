// Calls the methods of an object that lives in another process or thread (see host.js).
import { fork } from "node:child_process";
import { MessagePort, Worker } from "node:worker_threads";

const HOST = new URL("./host.js", import.meta.url);

export class Remote {
  #send;
  #exited;
  #failure;
  #calls = new Map();
  #nextId = 0;

  /** Hosts an instance of the module's default export in a new process. */
  static inProcess(moduleUrl, forkOptions = {}) {
    const child = fork(HOST, [String(moduleUrl)], forkOptions);
    return new Remote(
      child,
      (message) => child.send(message),
      () => child.kill("SIGKILL"),
    );
  }

  /** The same on a new thread. A MessagePort among a call's arguments is transferred. */
  static inThread(moduleUrl) {
    const thread = new Worker(HOST, { argv: [String(moduleUrl)] });
    const portsIn = ({ args = [] }) => args.filter((arg) => arg instanceof MessagePort);
    return new Remote(
      thread,
      (message) => thread.postMessage(message, portsIn(message)),
      () => void thread.terminate(),
    );
  }

  constructor(host, send, kill) {
    this.#send = send;
    this.kill = kill;
    host.on("message", (reply) => this.#settle(reply));
    host.on("error", (error) => this.#fail(error));
    this.#exited = new Promise((resolve) => {
      host.on("exit", (code, signal) => {
        this.#fail(new Error(`the peer ended with ${signal ?? `exit code ${code}`}`));
        resolve();
      });
    });
  }

  call(method, ...args) {
    if (this.#failure) return Promise.reject(this.#failure);
    const id = this.#nextId++;
    return new Promise((resolve, reject) => {
      this.#calls.set(id, { resolve, reject });
      this.#send({ id, method, args });
    });
  }

  /** Lets the host end by itself, so that it writes any profile it was asked for. */
  stop() {
    if (!this.#failure) this.#send({ stop: true });
    return this.#exited;
  }

  #settle({ id, value, error }) {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    if (error === undefined) call?.resolve(value);
    else call?.reject(new Error(error));
  }

  #fail(error) {
    this.#failure ??= error;
    for (const { reject } of this.#calls.values()) reject(this.#failure);
    this.#calls.clear();
  }
}
