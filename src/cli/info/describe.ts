import type {
  DecodedAddress,
  DecodedAddressEntry,
  TransportName,
  WorkerInfo,
} from "../../index.js";

type Row = readonly [label: string, value: string];

const REACH: Readonly<Record<TransportName, string>> = {
  self: "the same worker",
  shm: "other workers in this process, on any thread",
  ipc: "ucxjs in other processes of this host",
  tcp: "ucxjs and native UCX, anywhere",
  ws: "ucxjs in Node or a browser",
};

export function describeWorker({ devices, settings, sharedMemoryObstacle }: WorkerInfo): string {
  const { transports, limits, ...others } = settings;
  const deviceRows = devices.map(({ name, host, prefixLength, bridge }): Row => [
    name,
    `${host}/${prefixLength}${bridge ? " (bridge)" : ""}`,
  ]);
  return [
    section(
      "Transports",
      transports.map((name) => [name, REACH[name]]),
    ),
    section("Shared memory between processes", [
      sharedMemoryObstacle === undefined
        ? ["on", "with ucxjs processes of this user that have it too"]
        : ["off", sharedMemoryObstacle],
    ]),
    section("Devices", deviceRows),
    section("Limits", optionRows(limits, "limits.")),
    section("Settings", optionRows({ ...others, devices: others.devices ?? "all" }, "")),
  ].join("\n\n");
}

export function describeAddress(address: DecodedAddress): string {
  const { version, uuid, name, clientId, entries } = address;
  const facts: Row[] = [
    ["made by", maker(address)],
    ["format", `v${version}`],
    ["uuid", hex(uuid)],
  ];
  if (name !== undefined) facts.push(["name", name]);
  if (clientId !== undefined) facts.push(["client id", hex(clientId)]);
  const entryRows = entries.map((entry): Row => [entry.transport, describeEntry(entry)]);
  return [section("Worker", facts), section("Transports", entryRows)].join("\n\n");
}

/** JSON has no 64-bit integers, bytes or infinity, so those become strings. */
export function toJson(data: unknown): string {
  // `value` has been through toJSON already, which turns a Buffer into a list.
  function replace(this: Record<string, unknown>, key: string, value: unknown): unknown {
    const original = this[key];
    if (typeof original === "bigint" || original instanceof Uint8Array) return hex(original);
    return value === Infinity ? "inf" : value;
  }
  return JSON.stringify(data, replace, 2);
}

function maker({ ucxjs, release, version }: DecodedAddress): string {
  if (ucxjs !== undefined) return `ucxjs, protocol ${ucxjs}`;
  // The release is the minor version modulo 16, and no release before 1.16 gives one.
  if (release !== undefined) return `UCX 1.${16 + release}`;
  return `UCX before 1.${version === 1 ? 16 : 17}`;
}

function describeEntry({
  host,
  port,
  hostId,
  deviceAddress,
  ifaceAddress,
}: DecodedAddressEntry): string {
  if (host === undefined || port === undefined) {
    return `device ${hex(deviceAddress) || "none"}, interface ${hex(ifaceAddress) || "none"}`;
  }
  return `${host} port ${port}${hostId === undefined ? "" : `, on the host with id ${hex(hostId)}`}`;
}

/** One row for each option, named by its path in the options of createWorker. */
function optionRows(options: object, prefix: string): Row[] {
  return Object.entries(options).flatMap(([name, value]: [string, unknown]): Row[] => {
    if (value === undefined) return [[prefix + name, "not set"]];
    if (Array.isArray(value)) return [[prefix + name, value.join(", ")]];
    if (typeof value === "object" && value !== null) return optionRows(value, `${prefix}${name}.`);
    return [[prefix + name, (value as string | number | boolean).toString()]];
  });
}

function section(title: string, rows: readonly Row[]): string {
  const width = Math.max(...rows.map(([label]) => label.length));
  const lines = rows.map(([label, value]) => `  ${label.padEnd(width)}  ${value}`);
  return [`${title}:`, ...(lines.length > 0 ? lines : ["  none"])].join("\n");
}

function hex(value: bigint | Uint8Array): string {
  return typeof value === "bigint" ? `0x${value.toString(16)}` : Buffer.from(value).toString("hex");
}
