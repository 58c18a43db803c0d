/** Shares `count` iterations among `window` loops that run at once. */
export function windowed(window, loop) {
  const share = (count, index) => Math.floor((count + index) / window);
  return (count) => Promise.all(Array.from({ length: window }, (_, i) => loop(share(count, i))));
}
