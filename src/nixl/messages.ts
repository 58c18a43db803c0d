// The two records that agents exchange: metadata and notifications.
import { malformed } from "../base/errors.js";
import { packWords, wordAt } from "../bridge/words.js";
import { escapeText, UcxError } from "../index.js";
import { encodeRecord, RecordReader, type Field } from "./record.js";

/** A range of an agent's host memory. */
export interface NixlRegion {
  /** Where it starts. Reads and writes take such absolute addresses. */
  readonly address: bigint;
  /** Its length in bytes. */
  readonly length: number;
}

/** A message from another agent. */
export interface NixlNotification {
  /** The name that the sender gives. Nothing checks it; pass it through `escapeText` to show it. */
  readonly from: string;
  /** Its bytes. */
  readonly data: Uint8Array;
}

export interface KeyedRegion extends NixlRegion {
  readonly rkey: Uint8Array;
}

export interface Metadata {
  readonly name: string;
  readonly workerAddress: Uint8Array;
  readonly regions: readonly KeyedRegion[];
}

const BACKEND = "UCX";
const HOST_MEMORY = 0;
/** Its address, length and device. */
const REGION_BYTES = 24;
const SHOWN_NAME_LENGTH = 100;

/** How an error names an agent. */
export function showAgent(name: string): string {
  return `the NIXL agent "${escapeText(name.slice(0, SHOWN_NAME_LENGTH))}"`;
}

export function encodeMetadata({ name, workerAddress, regions }: Metadata): Uint8Array {
  const section: Field[] = [
    ["bknd", BACKEND],
    ["nixlDList", "nixlSDList"],
    ["t", Uint8Array.of(HOST_MEMORY, 0, 0, 0)],
    ["n", packWords(regions.length)],
    ...regions.map(({ address, length, rkey }): Field => [
      "",
      Buffer.concat([packWords(address, length, 0), rkey]),
    ]),
  ];
  return encodeRecord([
    ["Agent", name],
    ["Conns", packWords(1)],
    ["t", BACKEND],
    ["c", workerAddress],
    ["", "MemSection"],
    ["nixlSecElms", packWords(regions.length > 0 ? 1 : 0)],
    ...(regions.length > 0 ? section : []),
  ]);
}

/** Keeps what UCX reaches in host memory. Every turn of a loop reads a field, which bounds it. */
export function decodeMetadata(bytes: Uint8Array): Metadata {
  const record = new RecordReader(bytes, "NIXL metadata");
  const name = record.text("Agent");
  if (name === "") throw malformed("NIXL metadata has an empty name");
  let workerAddress;
  const connections = record.number("Conns");
  for (let backends = connections; backends > 0; backends--) {
    const [backend, connection] = [record.text("t"), record.bytes("c")];
    if (backend === BACKEND) workerAddress = connection;
  }
  record.marker("", "MemSection");
  const regions = [];
  for (let sections = record.number("nixlSecElms"); sections > 0; sections--) {
    const backend = record.text("bknd");
    record.marker("nixlDList", "nixlSDList");
    const memory = record.number("t", 4);
    for (let count = record.number("n"); count > 0; count--) {
      const region = record.bytes("");
      if (backend === BACKEND && memory === HOST_MEMORY) regions.push(decodeRegion(region));
    }
  }
  if (workerAddress) return { name, workerAddress, regions };
  const advice =
    connections === 0
      ? "partial metadata needs inc_conn_info=True (in C++, includeConnInfo)"
      : "that agent has to create one";
  const message = `the metadata of ${showAgent(name)} has no connection for the UCX backend; ${advice}`;
  throw new UcxError("UCS_ERR_UNSUPPORTED", message);
}

export function encodeNotification({ from, data }: NixlNotification): Uint8Array {
  return encodeRecord([
    ["name", from],
    ["msg", data],
  ]);
}

export function decodeNotification(bytes: Uint8Array, sender: string): NixlNotification {
  const record = new RecordReader(bytes, `a NIXL notification from ${sender}`);
  // A copy, so that its buffer holds nothing else.
  return { from: record.text("name"), data: new Uint8Array(record.bytes("msg")) };
}

function decodeRegion(bytes: Uint8Array): KeyedRegion {
  if (bytes.length < REGION_BYTES)
    throw malformed(`NIXL metadata describes a region in ${bytes.length} bytes`);
  const [address, length] = [wordAt(bytes, 0), wordAt(bytes, 8)];
  if (length > Number.MAX_SAFE_INTEGER || address + length >= 2n ** 64n)
    throw malformed(`NIXL metadata has a region of ${length} bytes at 0x${address.toString(16)}`);
  return { address, length: Number(length), rkey: bytes.subarray(REGION_BYTES) };
}
