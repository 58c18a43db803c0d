// What both ends of a guard agree on.
export const HOST = "127.0.0.1";
export const TAG = 1;

/** Small enough to be sent eagerly, so that the receiver has to hold it. */
export const FLOOD_MESSAGE_BYTES = 4096;

/** Gives a message content that depends on its place in the sequence. */
export function stamp(message, index) {
  message.fill(1 + (index % 251)).writeUInt32LE(index);
  return message;
}
