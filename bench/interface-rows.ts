// Each further interface that programs call, short and long, beside what they would otherwise pick.
import { node, target, timesThat } from "./harness/declare.js";
import type { Row, Workload } from "./harness/model.js";

const through = (name: NonNullable<Workload["through"]>) =>
  node(`ucxjs-${name}`, "ucxjs-interfaces", { through: name });

const GROUPS = [
  { id: "bytes", title: "TCP", ours: ["am", "stream", "duplex", "python"], rival: "net" },
  { id: "items", title: "A call's stream over TCP", ours: ["items"], rival: "grpc" },
  { id: "ws", title: "WebSocket", ours: ["ws"], rival: "ws" },
] as const;
const SIZES = [
  { words: "100 B", size: 100, unit: "M/s" },
  { words: "200 KiB", size: 200 * 1024, unit: "MiB/s" },
] as const;

export const INTERFACE_ROWS: readonly Row[] = GROUPS.flatMap(({ id, title, ours, rival }) =>
  SIZES.map(({ words, size, unit }): Row => {
    const [subjects, other] = [ours.map(through), node(rival)];
    return {
      id: `interface-${id}-${size}`,
      title: `${title}, ${words} back to back, each into a buffer of its own`,
      unit,
      workload: { link: "tcp", pattern: "stream", operation: "tag", size },
      contestants: [...subjects, other],
      // Bare node:net makes no buffer for a message, and only counts bytes.
      targets: subjects.map((subject) =>
        target(subject, timesThat(rival === "net" ? 0.5 : 1, other)),
      ),
    };
  }),
);
