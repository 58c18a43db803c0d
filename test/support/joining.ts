// Ways to join two workers. Each gives the client's endpoint, and then the server's.
import { httpServer, urlOf } from "./http.js";

export async function joinByListener(client, server, connectOptions = {}) {
  const listener = await server.listen();
  const endpoints = await Promise.all([
    client.connect({ port: listener.port, ...connectOptions }),
    listener.accept(),
  ]);
  await listener.close();
  return endpoints;
}

export async function joinByAddress(client, server, connectOptions = {}) {
  const [clientAddress, serverAddress] = [await client.getAddress(), await server.getAddress()];
  return Promise.all([
    client.connect({ address: serverAddress, ...connectOptions }),
    server.connect({ address: clientAddress, ...connectOptions }),
  ]);
}

export async function joinByUrl(client, server, connectOptions = {}) {
  const listener = await server.listen({ server: await httpServer(), grantMemory: true });
  const endpoints = await Promise.all([
    client.connect({ url: urlOf(listener), grantMemory: true, ...connectOptions }),
    listener.accept(),
  ]);
  await listener.close();
  return endpoints;
}
