// The real programs that judge ucxjs/python, ucxjs/nixl and the core, and how each is fetched.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { ensureUcx, findOnPath, findUcx, NATIVE_DIR } from "../support/installations.js";

export interface Program {
  /** Fetches it, unless that has been done. Gives the reason if it has to be left out. */
  install(): Promise<string | void> | string | void;
  /** Its interpreter, and the variables that it needs. */
  launch(): { command: string[]; env: Record<string, string> };
}

/** Each list is complete: the declared dependencies include gigabytes that only a GPU needs. */
const WHEELS = {
  numpy: ["numpy==2.4.6"],
  ucxx: ["ucxx-cu12==0.52.0", "libucxx-cu12==0.52.0", "libucx-cu12==1.21.0"],
  nixl: ["nixl==1.5.2", "nixl-cu12==1.5.2"],
  dask: `distributed-ucxx-cu12==0.52.0 dask==2026.7.1 distributed==2026.7.1 click==8.5.1
    cloudpickle==3.1.3 fsspec==2026.9.0 importlib_metadata==10.2.0 Jinja2==3.1.6 lazy-importer==0.1.0
    locket==1.0.0 MarkupSafe==3.0.4 msgpack==1.2.4 packaging==26.4 partd==1.4.2 psutil==7.2.2
    PyYAML==6.0.5 sortedcontainers==2.4.0 tblib==3.2.2 toolz==1.2.0 tornado==6.6.2 zict==3.0.0
    zipp==4.1.2`.split(/\s+/),
};
/** The builds of Arrow from 17 on have no UCX transport. */
const FLIGHT_PACKAGES = ["pyarrow=15.0.2=*cpu", "libarrow-flight=15.0.2", "ucx=1.17"];
const JUCX = { version: "1.18.1", ucx: "1.18" };

const folderOf = (name: string) => join(NATIVE_DIR, `peer-${name}`);

/** The mark is written last and names what was fetched, so a change or an interruption fetches anew. */
function fetchOnce(name: string, contents: string, command: (folder: string) => string[]): void {
  const mark = join(folderOf(name), ".fetched");
  if (existsSync(mark) && readFileSync(mark, "utf8") === contents) return;
  rmSync(folderOf(name), { recursive: true, force: true });
  const [program, ...args] = command(folderOf(name));
  if (findOnPath(program!).length === 0) throw new Error(`Fetching ${name} needs ${program}.`);
  execFileSync(program!, args, {
    stdio: "inherit",
    env: { PIP_ROOT_USER_ACTION: "ignore", ...process.env },
  });
  writeFileSync(mark, contents);
}

function fromWheels(...names: (keyof typeof WHEELS)[]): Program {
  const pip = "python3 -m pip install --quiet --no-deps --no-compile --only-binary :all: --target";
  return {
    install() {
      const python = execFileSync("python3", ["--version"], { encoding: "utf8" });
      for (const name of names) {
        const wheels = WHEELS[name];
        fetchOnce(name, python + wheels.join(), (to) => [...pip.split(" "), to, ...wheels]);
      }
    },
    launch: () => ({
      // -S keeps the machine's own packages out.
      command: ["python3", "-S"],
      env: {
        PYTHONPATH: names.map(folderOf).join(delimiter),
        // UCXX looks for its UCX wheel only where its GPU allocator is installed too.
        ...(names.includes("ucxx") && { LD_LIBRARY_PATH: join(folderOf("ucxx"), "libucx/lib") }),
      },
    }),
  };
}

export const PROGRAMS = {
  ucxx: fromWheels("numpy", "ucxx"),
  "ucx-py": {
    install() {
      if (process.env.UCXJS_TEST_UCX_PY) return;
      return "PyPI has no build of it. Set UCXJS_TEST_UCX_PY to a Python that has it and NumPy.";
    },
    launch: () => ({ command: [process.env.UCXJS_TEST_UCX_PY!], env: {} }),
  },
  dask: fromWheels("numpy", "ucxx", "dask"),
  nixl: fromWheels("numpy", "nixl"),
  flight: {
    install() {
      const create = "micromamba create --yes --quiet --override-channels -c conda-forge --prefix";
      fetchOnce("flight", FLIGHT_PACKAGES.join(), (to) => [
        ...create.split(" "),
        to,
        ...FLIGHT_PACKAGES,
      ]);
    },
    launch: () => ({ command: [join(folderOf("flight"), "bin/python")], env: {} }),
  },
  jucx: {
    async install() {
      await ensureUcx(JUCX.ucx);
      fetchOnce("jucx", JUCX.version, (to) => [
        ..."mvn --quiet --batch-mode dependency:copy".split(" "),
        `-Dartifact=org.openucx:jucx:${JUCX.version}`,
        `-DoutputDirectory=${to}`,
      ]);
    },
    launch: () => ({
      command: ["java", "-cp", join(folderOf("jucx"), `jucx-${JUCX.version}.jar`)],
      // The JVM has its own use for the signals that UCX would catch.
      env: { LD_LIBRARY_PATH: join(findUcx(JUCX.ucx)!.prefix, "lib"), UCX_ERROR_SIGNALS: "" },
    }),
  },
} satisfies Record<string, Program>;

export type ProgramName = keyof typeof PROGRAMS;
export const PROGRAM_NAMES = Object.keys(PROGRAMS) as ProgramName[];
