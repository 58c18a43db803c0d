import { SMALL_OBJECT } from "../payload.js";

/** Calls for a second from the first answer on, and prints the time that a call took. */
export async function reportFirstSecond(echo) {
  await echo(SMALL_OBJECT);
  const end = performance.now() + 1000;
  let calls = 0;
  for (; performance.now() < end; calls++) await echo(SMALL_OBJECT);
  console.log(JSON.stringify({ "first second": 1 / calls }));
}
