import { expect, onTestFinished, test } from "vitest";
import { decodeAddress } from "../../src/index.js";
import { FrameId } from "../../src/protocols/wire/frame-ids.js";
import { WIREUP_FORM, writeAddress } from "../../src/wireup/address/packed-address.js";
import { tcpEntry } from "../../src/wireup/address/tcp-entry.js";
import { encodeFrame, Handshake } from "../../src/wireup/handshake.js";
import { encodeConnectionRequest } from "../../src/wireup/native/connection-packet.js";
import { WireupType } from "../../src/wireup/native/wireup-message.js";
import { text, textOf } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";
import { createSimulation } from "../support/simulation/simulation.js";

// A worker without extensions says only what native UCX says.
const NATIVE = { extensions: false };
const OPTION = "getAddress({ native: true })";
const portIn = (address) => ({ host: "127.0.0.1", port: decodeAddress(address).entries[0].port });
const tagFrame = (words) => encodeFrame(FrameId.EagerOnly, (out) => out.u64(1).raw(text(words)));

/** A simulated worker that has published its address and dialled a native `friend`. */
async function setUp(addressOptions?) {
  const simulation = createSimulation();
  onTestFinished(simulation.stop);
  const [worker, friend] = [await simulation.createWorker(), await simulation.createWorker(NATIVE)];
  const address = await worker.getAddress(addressOptions);
  const friendAddress = await friend.getAddress();
  const toFriend = await worker.connect({ address: friendAddress });
  await toFriend.ready;
  const seen: string[] = [];
  worker.onTag(1, ({ data }) => seen.push(textOf(data)));
  worker.onEndpoint(() => seen.push("an endpoint"));
  const network = simulation.rawNetwork();
  const bystander = await network.listen({ host: "127.0.0.1", port: 0 }, () => seen.push("a dial"));

  /** Opens a lane that seems to come from the host `source`, and names `sender` as its data port. */
  async function lane(source, sender, ...frames) {
    simulation.network.onLink = ({ server }) => {
      Object.defineProperty(server, "remote", { value: { host: source, port: 9 } });
      simulation.network.onLink = undefined;
    };
    const script = new Handshake(
      await network.connect(portIn(address), new AbortController().signal),
    );
    for (const bytes of [encodeConnectionRequest({ toEndpoint: false, key: 7, sender }), ...frames])
      script.write(bytes);
    await simulation.sleep(50);
    return script;
  }
  /** A wireup message whose address names the bystander's port. */
  const wireup = (type, uuid, destinationId = 0) =>
    encodeFrame(FrameId.Wireup, (out) => {
      const entries = [tcpEntry(bystander, network.identity)];
      out.u8(type).u8(1).u16(9).u64(11).u64(destinationId);
      writeAddress(out, { uuid, entries }, WIREUP_FORM);
    });
  const warnings = () => simulation.warnings.map(({ message }) => message);
  return { simulation, worker, friend, friendAddress, toFriend, seen, lane, wireup, warnings };
}

test("a native peer is turned away, and both sides name the option that admits it", async () => {
  const warnings: string[] = [];
  const worker = await testWorker({ onWarning: ({ message }) => warnings.push(message) });
  const [native, address] = [await testWorker(NATIVE), await worker.getAddress()];
  for (let count = 0; count < 3; count++)
    expect((await failure((await native.connect({ address })).ready)).message).toContain(OPTION);
  expect(warnings).toEqual([expect.stringContaining(OPTION)]);
  expect(warnings[0]).toContain("a native peer at 127.0.0.1");

  expect(await worker.getAddress({ native: true })).toEqual(address);
  await worker.getAddress();
  await (await native.connect({ address })).tagSend(1, text("admitted"));
  expect(textOf((await worker.tagRecv(1)).data)).toBe("admitted");
});

test("a worker without extensions admits native peers, unless it is told not to", async () => {
  const [worker, native] = [
    await testWorker({ ...NATIVE, onWarning() {} }),
    await testWorker(NATIVE),
  ];
  await failure(
    (await native.connect({ address: await worker.getAddress({ native: false }) })).ready,
  );
  await (
    await native.connect({ address: await worker.getAddress() })
  ).ready;
});

test("a native peer that we have dialled answers without the option, on further endpoints too", async () => {
  const { worker, friend, toFriend, warnings } = await setUp();
  friend.onTag(2, ({ endpoint }) => endpoint.streamSend(text("answer")));
  await toFriend.tagSend(2, text("question"), { sync: true });
  expect(textOf(await toFriend.streamRecv())).toBe("answer");
  const address = await worker.getAddress();
  await friend.connect({ address });
  const second = await friend.connect({ address });
  const sent = second.tagSend(3, text("more"), { sync: true });
  expect(textOf((await worker.tagRecv(3)).data)).toBe("more");
  await sent;
  expect(warnings()).toEqual([]);
});

test("strangers get no byte, have nothing taken, cause no dial and few warnings", async () => {
  const { seen, lane, wireup, warnings } = await setUp();
  for (let count = 1; count <= 30; count++) {
    const frames = [tagFrame("stranger"), wireup(WireupType.Request, 5n)];
    const script = await lane(`192.0.2.${count}`, { host: "127.0.0.1", port: count }, ...frames);
    await failure(script.read(1, new AbortController().signal), "UCS_ERR_NOT_CONNECTED");
  }
  expect(seen).toEqual([]);
  expect(warnings()).toHaveLength(8);
});

test("another host cannot pass for the peer that we have dialled", async () => {
  const { friendAddress, toFriend, seen, lane, warnings } = await setUp();
  expect((await lane("192.0.2.1", portIn(friendAddress), tagFrame("impostor"))).ended).toBe(true);
  expect(seen).toEqual([]);
  expect(toFriend.state).toBe("open");
  expect(warnings()).toEqual([expect.stringContaining("a native peer at 192.0.2.1")]);
});

test.each([WireupType.Request, WireupType.EndpointCheck])(
  "a lane from the dialled peer's own host cannot make us dial elsewhere, by wireup message %i",
  async (type) => {
    for (const knowsUuid of [false, true]) {
      const { friendAddress, seen, lane, wireup } = await setUp();
      const uuid = knowsUuid ? decodeAddress(friendAddress).uuid : 5n;
      await lane("127.0.0.1", portIn(friendAddress), wireup(type, uuid));
      expect(seen).not.toContain("a dial");
      if (!knowsUuid) expect(seen).toEqual([]);
    }
  },
);

test("an admitted stranger cannot write to another's stream, or end its endpoint, by counting ids", async () => {
  const { friend, toFriend, seen, lane, wireup } = await setUp({ native: true });
  friend.onTag(2, ({ endpoint }) => endpoint.streamSend(text("answer")));
  const guesses = Array.from({ length: 64 }, (_, id) => [
    encodeFrame(FrameId.StreamData, (out) => out.u64(id).raw(text("forged"))),
    wireup(WireupType.EndpointRemoved, 5n, id),
  ]);
  await lane("192.0.2.1", { host: "192.0.2.1", port: 1 }, ...guesses.flat(), tagFrame("admitted"));
  expect(seen).toEqual(["admitted"]);
  await toFriend.tagSend(2, text("question"), { sync: true });
  expect(textOf(await toFriend.streamRecv())).toBe("answer");
});
