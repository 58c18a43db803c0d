const STATUSES = {
  UCS_ERR_NO_RESOURCE: -2,
  UCS_ERR_IO_ERROR: -3,
  UCS_ERR_NO_MEMORY: -4,
  UCS_ERR_INVALID_PARAM: -5,
  UCS_ERR_UNREACHABLE: -6,
  UCS_ERR_INVALID_ADDR: -7,
  UCS_ERR_MESSAGE_TRUNCATED: -9,
  UCS_ERR_NO_DEVICE: -14,
  UCS_ERR_BUSY: -15,
  UCS_ERR_CANCELED: -16,
  UCS_ERR_OUT_OF_RANGE: -19,
  UCS_ERR_TIMED_OUT: -20,
  UCS_ERR_EXCEEDS_LIMIT: -21,
  UCS_ERR_UNSUPPORTED: -22,
  UCS_ERR_REJECTED: -23,
  UCS_ERR_NOT_CONNECTED: -24,
  UCS_ERR_CONNECTION_RESET: -25,
  UCS_ERR_ENDPOINT_TIMEOUT: -80,
} as const;

/** UCX's name for a failure. */
export type UcxErrorCode = `UCS_ERR_${
  | "NO_RESOURCE"
  | "IO_ERROR"
  | "NO_MEMORY"
  | "INVALID_PARAM"
  | "UNREACHABLE"
  | "INVALID_ADDR"
  | "MESSAGE_TRUNCATED"
  | "NO_DEVICE"
  | "BUSY"
  | "CANCELED"
  | "OUT_OF_RANGE"
  | "TIMED_OUT"
  | "EXCEEDS_LIMIT"
  | "UNSUPPORTED"
  | "REJECTED"
  | "NOT_CONNECTED"
  | "CONNECTION_RESET"
  | "ENDPOINT_TIMEOUT"}`;

/** Shared by all copies of the package. */
const BRAND = Symbol.for("ucxjs.UcxError");

/** Every failure that ucxjs reports, other than an abort. */
export class UcxError extends Error {
  /** Always `"UcxError"`. */
  override readonly name = "UcxError";
  /** UCX's name for the failure, such as `"UCS_ERR_MESSAGE_TRUNCATED"`. */
  readonly code: UcxErrorCode;
  /** UCX's number for the failure, such as -9. */
  readonly status: number;
  /** The true length of a message that was too long to receive. */
  readonly length?: number;

  constructor(code: UcxErrorCode, message: string, options?: { cause?: unknown; length?: number }) {
    super(message, options);
    this.code = code;
    this.status = STATUSES[code];
    if (options?.length !== undefined) this.length = options.length;
  }

  /** Also true of an error from another copy of the package. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
    // A subclass has instances of its own.
    if (!Object.hasOwn(this, "brand")) return false;
    return typeof value === "object" && value !== null && isOfACopy(value);
  }

  /** @internal */
  static readonly brand = BRAND;
}

function isOfACopy(value: object): boolean {
  return (value.constructor as { brand?: symbol } | undefined)?.brand === BRAND;
}

export function statusOf(code: UcxErrorCode): number {
  return STATUSES[code];
}

/** The name of a status that a peer sent. One that we do not know counts as an I/O error. */
export function codeOf(status: number): UcxErrorCode {
  const codes = Object.keys(STATUSES) as UcxErrorCode[];
  return codes.find((code) => STATUSES[code] === status) ?? "UCS_ERR_IO_ERROR";
}

/** The caller's mistake. */
export function invalid(message: string): UcxError {
  return new UcxError("UCS_ERR_INVALID_PARAM", message);
}

/** A peer's mistake. */
export function malformed(message: string): UcxError {
  return new UcxError("UCS_ERR_IO_ERROR", `malformed data: ${message}`);
}

export function workerClosed(): UcxError {
  return new UcxError("UCS_ERR_CANCELED", "the worker is closed");
}

/** The same failure, with a message that starts by saying where it happened. */
export function withContext(context: string, error: unknown): UcxError {
  if (error instanceof UcxError) {
    const options = error.cause === undefined ? undefined : { cause: error.cause };
    return new UcxError(error.code, `${context}: ${error.message}`, options);
  }
  return new UcxError("UCS_ERR_IO_ERROR", `${context}: ${String(error)}`, { cause: error });
}

export function ignore(): void {
  // For an outcome that is reported elsewhere.
}
