/** Whether the permission model forbids this. A release without its flag does not, and an audit only reports. */
export function isDenied(scope: "net" | "ffi"): boolean {
  const { permission } = process as { permission?: { has(scope: string): boolean } };
  return (
    permission?.has(scope) === false &&
    process.allowedNodeEnvironmentFlags.has(`--allow-${scope}`) &&
    ![...process.execArgv, process.env.NODE_OPTIONS].join().includes("--permission-audit")
  );
}
