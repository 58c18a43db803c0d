// ucxjs as its users get it: the built package's entry point. The harness may name another build,
// in a variable so that every thread and process of the contestant inherits it.
const dist = process.env.UCXJS_BENCH_DIST ?? "../../dist/";

export const { createWorker } = await import(`${dist}index.js`);
export const importRpc = () => import(`${dist}rpc.js`);
export const importPython = () => import(`${dist}python.js`);
