import { attempt, type Files, type HeldDirectory } from "./host.ts";
import { resolveInRoot, rootOf } from "./proc.ts";

const MAX_TABLE_BYTES = 1024 * 1024;
/** Cgroup v1 shows "no limit" as a very large number. */
const UNLIMITED_BYTES = 2 ** 60;

export interface CpuPeriods {
  all: number;
  throttled: number;
}

/** The path at which a process sees its cgroup for one controller, on cgroup v1 or v2. */
export function findCgroupPath(cgroups: string, mountinfo: string, controller: string): string | undefined {
  const memberships = [...cgroups.matchAll(/^\d+:([^:]*):(.*)$/gm)];
  const v1 = memberships.find(([, names = ""]) => names.split(",").includes(controller));
  const path = (v1 ?? memberships.find(([, names]) => names === ""))?.[2];
  if (path === undefined) return undefined;
  const mounts = mountinfo.matchAll(/^\d+ \d+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$/gm);
  // The cgroup and the mount's root are relative to the watchdog's cgroup namespace, so either may begin with "/..".
  const paths = [...mounts].flatMap(([, root = "", mountPoint = "", type, options = ""]) => {
    const hasController = v1 ? type === "cgroup" && options.split(",").includes(controller) : type === "cgroup2";
    const below = root === "/" ? path : `${path}/`.startsWith(`${root}/`) ? path.slice(root.length) : undefined;
    return hasController && below !== undefined && !below.startsWith("/..") ? [mountPoint + below] : [];
  });
  return paths.at(-1);
}

/** A process's cgroup, held open, since the count of OOM kills matters most just after the process has died. */
export class Cgroup {
  private readonly memory: HeldDirectory | undefined;
  private readonly cpu: HeldDirectory | undefined;
  private readonly v2: boolean;

  constructor(
    private readonly host: Files,
    pid: number,
  ) {
    const cgroups = attempt(() => host.readLong(`/proc/${pid}/cgroup`, MAX_TABLE_BYTES)) ?? "";
    const mountinfo = attempt(() => host.readLong(`/proc/${pid}/mountinfo`, MAX_TABLE_BYTES)) ?? "";
    [this.memory, this.cpu] = ["memory", "cpu"].map((controller) =>
      attempt(() => {
        const path = findCgroupPath(cgroups, mountinfo, controller);
        const resolved = path && resolveInRoot(host, rootOf(pid), path);
        return resolved ? host.hold(resolved) : undefined;
      }),
    );
    this.v2 = !/^\d+:([^:]*,)?memory[,:]/m.test(cgroups);
  }

  oomKills(): number | undefined {
    return parseCounter(this.read(this.memory, this.v2 ? "memory.events" : "memory.oom_control"), "oom_kill");
  }

  limitBytes(): number | undefined {
    const bytes = Number.parseInt(this.read(this.memory, this.v2 ? "memory.max" : "memory.limit_in_bytes"), 10);
    return bytes < UNLIMITED_BYTES ? bytes : undefined;
  }

  cpuPeriods(): CpuPeriods | undefined {
    const text = this.read(this.cpu, "cpu.stat");
    const [all, throttled] = [parseCounter(text, "nr_periods"), parseCounter(text, "nr_throttled")];
    return all === undefined || throttled === undefined ? undefined : { all, throttled };
  }

  release(): void {
    this.memory?.release();
    this.cpu?.release();
  }

  private read(directory: HeldDirectory | undefined, file: string): string {
    return (directory && attempt(() => this.host.readShort(`${directory.path}/${file}`))) ?? "";
  }
}

function parseCounter(text: string, name: string): number | undefined {
  const at = `\n${text}`.indexOf(`\n${name} `);
  return at < 0 ? undefined : Number.parseInt(text.slice(at + name.length), 10);
}
