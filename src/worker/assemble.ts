import { bindTo } from "../base/context.js";
import { Pacer } from "../base/pacer.js";
import { Reporter } from "../protocols/peer/reporter.js";
import { Protocols } from "../protocols/protocols.js";
import { Wireup } from "../wireup/wireup.js";
import { EndpointRegistry } from "./endpoint-registry.js";
import { Endpoint, type EndpointParts } from "./endpoint.js";
import { TagMessages } from "./messages.js";
import type { WorkerOptions, WorkerSettings } from "./options.js";
import type { Platform } from "./platform.js";

/** @internal */
export interface WorkerParts extends EndpointParts {
  readonly wireup: Wireup;
  readonly endpoints: EndpointRegistry<Endpoint>;
}

/** Builds the inside of a worker, from the bottom up. @internal */
export function assemble(
  platform: Platform,
  settings: WorkerSettings,
  { onError, onWarning }: WorkerOptions,
): WorkerParts {
  const { scheduler, random, tracer, openTransports, warn, captureContext, createDuplex } =
    platform;
  const { tcp, devices, extensions } = settings;
  const guard = <T>(handler: (problem: T) => void = warn): ((problem: T) => void) =>
    bindTo(captureContext(), (problem) => {
      try {
        handler(problem);
      } catch (error) {
        warn(error);
      }
    });
  const reporter = new Reporter({
    tracer,
    captureContext,
    onError: guard(onError),
    onWarning: guard(onWarning),
  });
  const protocols = new Protocols({ ...settings, ...tcp }, scheduler, random, reporter);
  const endpoints = new EndpointRegistry<Endpoint>(
    protocols.peers,
    (peer) => new Endpoint(parts, peer),
  );
  const deviceFilter = { names: devices, families: tcp.families, bridges: tcp.bridges };
  const wireup = new Wireup(
    { protocols, random, openTransports, settings: { ...tcp, deviceFilter, extensions } },
    (peer) => endpoints.announce(peer),
  );
  const presenter = new TagMessages(endpoints);
  const decoding = new Pacer(scheduler);
  const parts: WorkerParts = { protocols, wireup, endpoints, presenter, decoding, createDuplex };
  return parts;
}
