// Every test that runs the source in its own thread also checks the core's invariants.
import { afterEach, beforeEach, expect } from "vitest";
import { watchInvariants } from "../../src/base/invariant.js";

const broken: string[] = [];

beforeEach(() => watchInvariants((what) => broken.push(what)));
afterEach(() => expect(broken.splice(0), "broken invariants").toEqual([]));
