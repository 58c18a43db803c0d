// Prints what a CommonJS program gets from the package, and which modules it loads for that.
const ucxjs = require("ucxjs");

const loaded = (pattern) => Object.keys(require.cache).some((path) => pattern.test(path));

async function main() {
  const worker = await ucxjs.createWorker();
  const endpoint = await worker.connect({ address: await worker.getAddress() });
  const loadedUnasked = loaded(/node_modules.(ws|msgpackr)\b/);
  await endpoint.tagSendObject(1, { by: "require" });
  const { value } = await worker.tagRecvObject(1);
  await worker.close();
  const [inNode, inBrowser] = [ucxjs, require("ucxjs/browser")].map((each) => Object.keys(each));
  console.log(
    JSON.stringify({ value, loadedUnasked, addon: loaded(/\.node$/), inNode, inBrowser }),
  );
}

main();
