// @grpc/grpc-js over one long-lived bidirectional stream of raw bytes, so that it pays neither for
// starting calls nor for Protocol Buffers.
import { once } from "node:events";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { eventedPlayer } from "./evented.js";

const HOST = "127.0.0.1";
export const OPTIONS = {
  "grpc.enable_channelz": 0,
  "grpc.enable_retries": 0,
  "grpc.enable_http_proxy": 0,
  "grpc-node.flow_control_window": 16 * 1024 * 1024,
  "grpc-node.max_session_memory": 1024,
};

const unchanged = (bytes) => bytes;
const SERVICE = {
  exchange: {
    path: "/Bench/Exchange",
    requestStream: true,
    responseStream: true,
    requestSerialize: unchanged,
    requestDeserialize: unchanged,
    responseSerialize: unchanged,
    responseDeserialize: unchanged,
  },
};

export function bind(server) {
  const credentials = grpc.ServerCredentials.createInsecure();
  return promisify(server.bindAsync.bind(server))(`${HOST}:0`, credentials);
}

export function dial(service, port) {
  const Client = grpc.makeGenericClientConstructor(service, "Bench");
  return new Client(`ipv4:${HOST}:${port}`, grpc.credentials.createInsecure(), OPTIONS);
}

export async function lead(workload) {
  const server = new grpc.Server(OPTIONS);
  const player = new Promise((resolve) => {
    server.addService(SERVICE, {
      exchange(call) {
        call.sendMetadata(new grpc.Metadata());
        resolve(eventedPlayer("leader", workload, channelOf(call)));
      },
    });
  });
  return { contact: await bind(server), player };
}

export async function follow(workload, port) {
  const call = dial(SERVICE, port).exchange();
  await once(call, "metadata");
  return eventedPlayer("follower", workload, channelOf(call));
}

function channelOf(call) {
  return {
    send: (payload) => call.write(payload),
    async sendBurst(payload, count) {
      for (let i = 0; i < count; i++) {
        if (!call.write(payload)) await once(call, "drain");
      }
    },
    onMessages: (handler) => call.on("data", () => handler(1)),
    close: () => call.end(),
  };
}
