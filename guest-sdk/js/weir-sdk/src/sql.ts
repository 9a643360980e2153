// The database in the pipeline's `allow.sql`. With a grant for writing, a call's statements run in the
// host's transaction, which commits on `done` and so takes effect once for each message id.

import { outward } from "./host.ts";
import { Message } from "./message.ts";
import { CapabilityError, type Outcome, failure } from "./outcome.ts";

export type Dialect = "postgres" | "mysql";
export type ErrorKind = "denied" | "unavailable" | "conflict" | "data" | "limit" | "other";

/** A value of a type that has no counterpart here. It can be sent back as a parameter. */
export interface Other {
  typeName: string;
  /** On PostgreSQL the type's binary form, on MySQL its text. */
  data: Uint8Array;
}

/**
 * Decimals, UUIDs and JSON travel as strings, which the server converts, so that money stays exact.
 * An integer comes as a `number` where that is exact, and otherwise as a `bigint`.
 */
export type Value = null | boolean | number | bigint | string | Uint8Array | Date | Other;
export type Row = Record<string, Value>;

export class SqlError extends CapabilityError {
  override name = "SqlError";
  readonly kind: ErrorKind;

  constructor(kind: ErrorKind, cause: string) {
    super(cause);
    this.kind = kind;
  }

  /** Refused data is reject. A missing grant, server, table or column, or a conflict, is unavailable. */
  outcome(): Outcome {
    if (this.kind === "data") return failure("reject", this.message);
    return failure(this.kind === "limit" || this.kind === "other" ? "retry" : "unavailable", this.message);
  }
}

/** Parameters are `$1`, `$2` and so on for PostgreSQL, and `?` for MySQL. Undefined without a grant. */
export function grantedDialect(): Dialect | undefined {
  return outward().dialect();
}

/** Runs one statement, and returns how many rows it changed. */
export function execute(statement: string, params: Value[] = []): number {
  return outward().blocking().execute(statement, params);
}

/** Runs one statement, and returns its rows. Nothing checks that they are `T`s. */
export function query<T = Row>(statement: string, params: Value[] = []): T[] {
  return outward().blocking().query(statement, params) as T[];
}

/**
 * That of one message's call, also in a callback that another call takes from a queue and runs. Its statements run
 * one at a time, in the order in which they are made, and other calls run meanwhile.
 */
export class Transaction {
  readonly #message: Message;

  constructor(message: Message) {
    if (!(message instanceof Message)) throw new TypeError(`expected the handler's message, got ${typeof message}`);
    this.#message = message;
  }

  /** Runs one statement, and gives how many rows it changed. */
  async execute(statement: string, params: Value[] = []): Promise<number> {
    return await outward(this.#message).awaited.execute(statement, params, this.#message);
  }

  /** Runs one statement, and gives its rows. Nothing checks that they are `T`s. */
  async query<T = Row>(statement: string, params: Value[] = []): Promise<T[]> {
    return (await outward(this.#message).awaited.query(statement, params, this.#message)) as T[];
  }
}

/** Where an async handler runs a message's statements. */
export function transaction(message: Message): Transaction {
  return new Transaction(message);
}
