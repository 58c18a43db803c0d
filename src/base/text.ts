/** Escapes control and direction characters, so that a peer's text is inert in a terminal or log. */
export function escapeText(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`,
  );
}

/** Text from a peer, decoded and escaped. */
export function decodeText(bytes: Uint8Array): string {
  return escapeText(new TextDecoder().decode(bytes.slice()));
}

export function hex(value: number | bigint): string {
  return `0x${value.toString(16)}`;
}

/** A caller's value, as an error message shows it. */
export function show(value: unknown): string {
  if (typeof value === "string") return `"${escapeText(value)}"`;
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  return Array.isArray(value) ? "an array" : "an object";
}
