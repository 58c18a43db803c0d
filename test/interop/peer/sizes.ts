// Message sizes at which one side or the other changes how it sends.

/** Native's frames hold 8 KiB when it copies and 64 KiB when it does not; ucxjs's hold 64 KiB. */
const FRAME_SIZES = [8192, 65536];
/** No frame spends more than this on its protocol's own fields. */
const LARGEST_OVERHEAD = 41;
/** Where some release starts to use rendezvous, or a second frame, on loopback. */
const NATIVE_THRESHOLDS = [16484, 20553, 208108, 273827];
/** Powers of two cover thresholds that are set rather than computed. */
const ROUND_THRESHOLDS = [1 << 18, 1 << 20];

const around = (size: number) => [size - 1, size, size + 1];
const below = (limit: number, count: number) =>
  Array.from({ length: count + 2 }, (_, i) => limit - count + i);

/** Every size at which the first frame can fill, and those at which the second does. */
export const BOUNDARY_SIZES: readonly number[] = [
  ...[0, 1, 7, 8, 9, 1000],
  ...FRAME_SIZES.flatMap((frame) => below(frame, LARGEST_OVERHEAD + 1)),
  ...FRAME_SIZES.flatMap((frame) => [16, 32, 40, 56].flatMap((used) => around(2 * frame - used))),
  ...[...NATIVE_THRESHOLDS, ...ROUND_THRESHOLDS].flatMap(around),
];

/** One or two of each class: empty, one frame, several frames, rendezvous. */
export const CLASS_SIZES: readonly number[] = [0, 8, 8184, 8185, 65528, 65529, 150_001, 1_200_003];
