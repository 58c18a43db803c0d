/**
 * Node's types in the API, by name. The Node entry point fills this in, so that the browser's
 * declarations need none of them.
 */
// eslint-disable-next-line @typescript-eslint/no-empty-object-type
export interface NodeTypes {}

/** The Node type of that name; in a browser, `never`. */
export type NodeOnly<Name extends string> =
  NodeTypes extends Record<Name, infer Type> ? Type : never;
