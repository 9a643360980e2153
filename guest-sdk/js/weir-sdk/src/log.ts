// The host's log. It drops lines past the pipeline's rate, and cuts long ones.

import { host } from "./host.ts";

export function debug(text: string): void {
  host().log("debug", String(text));
}

export function info(text: string): void {
  host().log("info", String(text));
}

export function warn(text: string): void {
  host().log("warn", String(text));
}

export function error(text: string): void {
  host().log("error", String(text));
}
