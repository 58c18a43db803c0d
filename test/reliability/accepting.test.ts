// An accept that cannot use its worker takes no request.
import { describe, expect, it } from "vitest";
import { text, textOf } from "../support/bytes.js";
import { failure, track } from "../support/outcomes.js";
import { PROTOCOLS, simulate } from "./support.js";

describe.each(PROTOCOLS)("in $name, listener.accept({ worker })", ({ extensions }) => {
  async function listening() {
    const simulation = simulate();
    const [client, server, other] = await Promise.all(
      [0, 1, 2].map(() => simulation.createWorker({ extensions })),
    );
    const listener = await server.listen();
    const dial = () => track(client.connect({ port: listener.port })).promise;
    const expectServed = async (connecting, accepting) => {
      const accepted = track(accepting);
      await simulation.sleep(100);
      expect(accepted.settled, "the next accept got the request").toBe(true);
      await (await connecting).tagSend(1, text("served"));
      expect(textOf((await (await accepting).tagRecv(1)).data)).toBe("served");
    };
    return { sleep: simulation.sleep, other, listener, dial, expectServed };
  }

  describe.each([
    { worker: "a closed worker", code: "UCS_ERR_CANCELED", pick: (closed) => closed },
    { worker: "what is no worker", code: "UCS_ERR_INVALID_PARAM", pick: () => ({}) },
    { worker: "null", code: "UCS_ERR_INVALID_PARAM", pick: () => null },
  ])("with $worker", ({ code, pick }) => {
    it.each(["waits already", "comes later"])("leaves a request that %s", async (when) => {
      const { sleep, other, listener, dial, expectServed } = await listening();
      await other.close();
      const waiting = when === "waits already" ? dial() : undefined;
      await sleep(10);
      const refused = failure(listener.accept({ worker: pick(other) }), code);
      const connecting = waiting ?? dial();
      await refused;
      await expectServed(connecting, listener.accept());
    });
  });

  it.each(["waits already", "comes later"])(
    "with a worker that closes meanwhile leaves the request to an accept that %s",
    async (when) => {
      const { other, listener, dial, expectServed } = await listening();
      const refused = failure(listener.accept({ worker: other }), "UCS_ERR_CANCELED");
      const waiting = when === "waits already" ? listener.accept() : undefined;
      await other.close();
      const connecting = dial();
      await refused;
      await expectServed(connecting, waiting ?? listener.accept());
    },
  );
});
