/** Whether the permission model forbids this. A release without its flag does not, and an audit only reports. */
export function isDenied(scope: "net" | "ffi" | "fs.read" | "fs.write", path?: string): boolean {
  const { permission } = process as { permission?: { has(scope: string, path?: string): boolean } };
  return (
    permission?.has(scope, path) === false &&
    process.allowedNodeEnvironmentFlags.has(`--allow-${scope.replace(".", "-")}`) &&
    ![...process.execArgv, process.env.NODE_OPTIONS].join().includes("--permission-audit")
  );
}
