import { UcxError, type UcxErrorCode } from "../base/errors.js";

const CODES_BY_ERRNO: Partial<Record<string, UcxErrorCode>> = {
  EADDRINUSE: "UCS_ERR_BUSY",
  EADDRNOTAVAIL: "UCS_ERR_INVALID_ADDR",
  ECONNREFUSED: "UCS_ERR_NOT_CONNECTED",
  ENOENT: "UCS_ERR_NOT_CONNECTED",
  ECONNRESET: "UCS_ERR_CONNECTION_RESET",
  EHOSTUNREACH: "UCS_ERR_UNREACHABLE",
  ENETUNREACH: "UCS_ERR_UNREACHABLE",
  ENOTFOUND: "UCS_ERR_INVALID_ADDR",
  EAI_AGAIN: "UCS_ERR_INVALID_ADDR",
  ETIMEDOUT: "UCS_ERR_TIMED_OUT",
  EMFILE: "UCS_ERR_NO_RESOURCE",
  ENFILE: "UCS_ERR_NO_RESOURCE",
};

/** Node names the scope that a file needs, and none for a name lookup or a dial. */
const FLAGS_BY_SCOPE: Partial<Record<string, string>> = {
  FileSystemRead: "--allow-fs-read",
  FileSystemWrite: "--allow-fs-write",
};

/** A system error as a `UcxError`. `action` finishes "cannot ...". */
export function socketError(action: string, cause: unknown): UcxError {
  if (cause instanceof UcxError) return cause;
  const { code = "unknown error", permission = "" } = cause as Record<string, string | undefined>;
  const ucxCode = CODES_BY_ERRNO[code] ?? "UCS_ERR_IO_ERROR";
  let remedy = "";
  if (ucxCode === "UCS_ERR_NO_RESOURCE") remedy = "; raise the limit on open files";
  if (code === "ERR_ACCESS_DENIED")
    remedy = `; start Node with ${FLAGS_BY_SCOPE[permission] ?? "--allow-net"}`;
  return new UcxError(ucxCode, `cannot ${action}: ${code}${remedy}`, { cause });
}
