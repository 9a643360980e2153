// Reads an error's stack, in the lines of the plugin's own source.

/** For each line of the bundle, an index into `files` and a line there. The build appends it. */
declare function __weirOrigins(): Origins;

export interface Origins {
  files: string[];
  lines: ([number, number] | 0)[];
}

interface Frame {
  name: string;
  file: string;
  line: number;
}

let origins: Origins | undefined;
/** The script that holds the plugin's own code. */
let script = "bundle.js";

/** In a quick build that is the overlay. Returns the name to run it under. */
export function useOverlay(overlays: Origins): string {
  origins = overlays;
  return (script = "overlay.js");
}

/** Innermost first. */
export function frames(stack: string): string[] {
  if (typeof __weirOrigins !== "undefined") {
    return bundleFrames(stack).map(({ name, file, line }) => `at ${name} (${file}:${line})`);
  }
  const lines = stack.split("\n").map((line) => line.trim());
  return lines.filter((line) => line.startsWith("at "));
}

/** `FILE:LINE` of the innermost frame outside any package. Empty outside a component. */
export function place(error?: Error): string {
  if (typeof __weirOrigins === "undefined") return "";
  const { stack = "" } = error ?? new Error();
  const own = bundleFrames(stack).find(({ file }) => !file.includes("node_modules/"));
  return own ? `${own.file.split("/").at(-1)}:${own.line}` : "";
}

function bundleFrames(stack: string): Frame[] {
  const { files, lines } = (origins ??= __weirOrigins());
  return stack.split("\n").flatMap((frame) => {
    const [, name, file, line] = /^(?:async\*)?(.*)@(\w+\.js):(\d+):\d+$/.exec(frame) ?? [];
    const origin = file === script && lines[Number(line) - 1];
    return origin ? [{ name: name || "<anonymous>", file: files[origin[0]], line: origin[1] }] : [];
  });
}
