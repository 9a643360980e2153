// The plugin's own metrics, which the host exports beside its own.

import { host } from "./host.ts";

export type Labels = Record<string, string>;

/** Adds to a counter. The amount must not be negative. */
export function add(name: string, amount = 1, labels: Labels = {}): void {
  host().add(name, amount, labels);
}

/** Records one value in a histogram. */
export function observe(name: string, value: number, labels: Labels = {}): void {
  host().observe(name, value, labels);
}
