import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";

export type Families = readonly (4 | 6)[];

/**
 * A name's addresses in the allowed families, the preferred first. If it has none of those it gives
 * the others, so that whoever refuses them can say why.
 */
async function resolve(name: string, families: Families): Promise<LookupAddress[]> {
  const all = await lookup(name, { all: true });
  const allowed = families.flatMap((wanted) => all.filter(({ family }) => family === wanted));
  return allowed.length > 0 ? allowed : all;
}

/** For a socket with `autoSelectFamily`, which asks for all addresses and tries them in turn. */
export function lookupIn(families: Families): LookupFunction {
  return (name, _options, done) => {
    resolve(name, families).then(
      (addresses) => done(null, addresses),
      (error: unknown) => done(error as Error, []),
    );
  };
}

/** The one address at which to listen for a name. */
export async function hostToBind(host: string, families: Families): Promise<string> {
  return isIP(host) || host === "" ? host : ((await resolve(host, families))[0]?.address ?? host);
}
