// The page's copy of the fleet, and the requests that keep it current.

import { inOrder } from "./words.js";

export const STALE_MS = 5000;
const PATIENCE_MS = 20_000;

async function ask(what, query) {
  let response;
  try {
    response = await fetch(`data/${what}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch {
    throw new Error("the aggregator does not answer");
  }
  const type = response.headers.get("Content-Type") ?? "";
  if (response.ok && type.startsWith("application/json")) return response.json();
  // Anything but plain text is a proxy's, such as its form for logging in.
  throw new Error(
    type.startsWith("text/plain") ? (await response.text()).trim().slice(0, 300) : `HTTP ${response.status}`,
  );
}

// An answer about one node. It is asked for by itself, so that its failure says nothing about the fleet.
export class Answer {
  value = null;
  problem = "";
  heardAt = Date.now();
  #asking = false;

  constructor(what, name) {
    this.what = what;
    this.name = name;
  }

  // Says whether it has a new value.
  async refresh() {
    if (this.#asking) return false;
    this.#asking = true;
    try {
      const began = Date.now();
      this.value = await ask(this.what, { name: this.name });
      [this.heardAt, this.problem] = [began, ""];
    } catch (error) {
      this.problem = error.message;
    }
    this.#asking = false;
    return !this.problem;
  }
}

export class Fleet {
  cluster = null;
  byName = new Map();
  rows = []; // in order of name

  async refresh() {
    const { rows, whole, ...cluster } = await ask("fleet", { after: this.cluster?.cursor ?? "" });
    if (this.cluster && this.cluster.version !== cluster.version) location.reload();
    if (whole) this.byName.clear();
    const reorder = whole || rows.some((row) => !this.byName.has(row.name));
    for (const row of rows) this.byName.set(row.name, row);
    if (reorder) this.rows = [...this.byName.values()].sort((one, other) => inOrder(one.name, other.name));
    else if (rows.length) this.rows = this.rows.map((row) => this.byName.get(row.name));
    this.cluster = cluster;
  }
}
