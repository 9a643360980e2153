// What the page reads of the admin API's answers. `/v1/openapi.json` describes the routes.

type Level = "green" | "yellow" | "orange" | "red";
type Role = "handler" | "degraded_handler" | "policy";
type Bytes = string | { base64: string } | null;

interface Overview {
  host: string;
  now_ms: number;
  live_hosts: number;
  store_problem: string | null;
  pipelines: Glance[];
  detail: Detail | null;
}

interface Glance {
  name: string;
  level: Level | null;
  needs_attention: boolean;
  findings: [Finding, ...Finding[]];
  figures: GroupFigures;
  paused: boolean;
  degraded: boolean;
  breaker_open: boolean;
  swapped: boolean;
  silent_hosts: number;
  problems: string[];
  recent_dead_letters: number;
  recent_lag: number[];
}

interface Finding {
  cause: string;
  title: string;
  evidence: string[];
  what_to_do: string;
  action: Action | null;
}

type Action =
  | { command: "pause" | "resume" | "rollback" | "degrade" | "shed" | "priority" }
  | { command: "concurrency"; calls: number }
  | { command: "rate"; per_second: number }
  | { command: "fair"; by: string }
  | { command: "skip"; id: string };

interface Flow {
  produced_per_second: number;
  finished_per_second: number;
  failed_per_second: number;
  lag: number;
  oldest_age_ms: number;
}

interface Endings {
  succeeded_per_second: number;
  dropped_per_second: number;
  deferred_per_second: number;
  parked_per_second: number;
  filtered_per_second: number;
}

interface GroupFigures extends Omit<Flow, "lag">, Endings {
  lag: number | null;
  dead_letters_per_second: number;
  degraded_per_second: number;
  catch_up_ms: number | null;
  sla_ms: number;
  hosts: number;
  partitions: number;
}

interface PartitionFigures extends Flow {
  topic: string;
  partition: number | null;
}

interface Detail {
  doctor: {
    pipeline: string;
    figures: GroupFigures;
    outlook: { within_sla: boolean; within_retention: boolean; hold_producers_to: number | null } | null;
    advice: { replicas: number; usual_replicas: number | null } | null;
    hosts: { host: string; live: boolean; figures: { partitions: PartitionFigures[] } }[];
    notes: string[];
  };
  status: { hosts: { host: string; live: boolean; silent_ms: number; pipelines: [PipelineStatus] }[] };
  controls: { in_force: Overrides; has_log: boolean; deferred_return_is_manual: boolean } | null;
}

interface Overrides {
  concurrency: number | null;
  rate: number | null;
  priority: { from: string; default: string; map: Record<string, string> } | null;
  fair: { by: string; weights: Record<string, number>; rate: number | null; rates: Record<string, number> } | null;
  reorder: boolean | null;
}

interface PipelineStatus {
  group: string;
  topics: string[];
  partitions: number;
  lag: number;
  parked: number;
  deferred: number;
  mode_lever: "normal" | "degraded" | null;
  limit: number;
  running: number;
  finished_per_second: number;
  plugins: PluginStatus[];
  overrides: Overrides;
  backlog: { strategy: string | null; purging: number[] };
  stuck: StuckMessage[];
  failing: StuckMessage[];
  all_failing: number;
  waits_for_orders: boolean;
  busiest_tenants?: Tenant[];
}

interface StuckMessage {
  id: string;
  topic: string;
  partition: number | null;
  offset: number;
  attempts: number;
  parked: number;
  reason: string;
  detail?: string;
}

interface Tenant {
  name: string;
  per_second: number;
  parked: number;
}

interface PluginStatus {
  role: Role;
  name: string;
  digest: string;
  swap: { id: string | null; by: string; reason: string | null; at: string; until: string | null; settings: string[]; canary_percent: number | null } | null;
}

interface Sample extends Flow, Endings {
  at_ms: number;
}

interface Series {
  step_ms: number;
  samples: Sample[];
}

interface JournalEntry {
  id: number;
  at: string;
  pipeline: string;
  by: string;
  action: string;
  detail: string;
  reason: string | null;
  followed: string | null;
  dropped: number;
  replayed: number;
}

interface Change {
  summary: string;
  only_here: string | null;
  hosts: { host: string; problem: string | null }[];
  warnings: string[];
  decisions: Record<string, Record<string, number>> | null;
}

interface Letter {
  id: string | null;
  time: string;
  reason: string;
  replayed: boolean;
  key: Bytes;
  topic: string | null;
  partition: number | null;
  offset: number | null;
  attempts: number | null;
  plugin: string | null;
  plugin_name: string | null;
}

interface ListedLetter extends Letter {
  place: { partition: number; offset: number };
}

interface WholeLetter extends Letter {
  headers: { name: Bytes; value: Bytes }[];
  payload: Bytes;
  payload_bytes: number;
  payload_clipped: boolean;
}

interface NewestLetters {
  topic: string;
  at: string;
  read: number;
  complete: boolean;
  count: number;
  waiting: number;
  reasons: { reason: string; example: string; count: number; waiting: number }[];
  letters: ListedLetter[];
}

interface Job {
  id: string;
  pipeline: string;
  by: string;
  what: string;
  changes: boolean;
  started: string;
  done: number;
  total: number;
  end: { summary: string | null; problem: string | null; needs_force: boolean; result: unknown } | null;
  /** The page's own: why the host has not told how it stands. */
  unheard?: string;
}

interface Found {
  id: string;
  topic: string;
  partition: number | null;
  offset: number | null;
  produced: string | null;
  state: string | null;
  at: string | null;
  why: string | null;
  plugin: string | null;
  entry: number | null;
}
