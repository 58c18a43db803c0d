// ucxjs as its users get it: the built package's entry point.
export { createWorker } from "../../dist/index.js";
