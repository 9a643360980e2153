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
}

interface Flow {
  produced_per_second: number;
  finished_per_second: number;
  failed_per_second: number;
  lag: number;
  oldest_age_ms: number;
}

interface GroupFigures extends Flow {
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
    outlook: { within_sla: boolean; within_retention: boolean; hold_producers_to: number | null } | null;
    advice: { replicas: number; usual_replicas: number | null } | null;
    hosts: { host: string; live: boolean; figures: { partitions: PartitionFigures[] } }[];
    notes: string[];
  };
  status: { hosts: { host: string; live: boolean; silent_ms: number; pipelines: [PipelineStatus] }[] };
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
  overrides: { concurrency: number | null; rate: number | null; priority: object | null; fair: object | null; reorder: boolean | null };
  backlog: { strategy: string | null };
  stuck: { id: string; topic: string; partition: number | null; offset: number; attempts: number; parked: number; reason: string }[];
}

interface PluginStatus {
  role: Role;
  name: string;
  digest: string;
  swap: { id: string | null; by: string; reason: string | null; at: string; until: string | null; canary_percent: number | null } | null;
}

interface Sample extends Flow {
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

interface ReplayedLetters {
  replayed: number;
  skipped: number;
  unfinished: string | null;
}
