import { host } from "./host.ts";

/** Waits, while other calls run. The call's timeout runs on. */
export function sleep(ms: number): Promise<void> {
  return host().sleep?.(ms) ?? new Promise((resolve) => setTimeout(resolve, ms));
}
