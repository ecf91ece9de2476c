// Which nodes the search and the filters leave.

import { NO_DOMAIN } from "./words.js";

export const STATES = {
  attention: ["needs a person", (row) => row.attention],
  recovery: ["out of service", (row) => row.phase],
  held: ["held by a person", (row) => row.held],
  maintenance: ["under maintenance", (row) => row.maintained],
  unheard: ["agent not connected", (row) => row.unheard],
};

export function matcher({ q = "", health, state, domain, kind, cause }) {
  // "xid 79" is one phrase, or it would also find xid 13 on gpu-079.
  const words = q
    .toLowerCase()
    .trim()
    .replace(/\s*,\s*/g, ",")
    .split(/\s+(?!\d+(?:\s|$))/);
  const tests = words.filter(Boolean).map(term);
  if (health) tests.push((row) => row.health === health);
  if (state) tests.push(Object.hasOwn(STATES, state) ? STATES[state][1] : () => false);
  if (domain) tests.push((row) => (row.domain || NO_DOMAIN) === domain);
  if (kind) tests.push((row) => row.kinds?.includes(kind));
  if (cause) tests.push((row) => row.cause === cause);
  return tests.length ? (row) => tests.every((test) => test(row)) : null;
}

function term(word) {
  const phrase = word.replace(/\s+/g, " ");
  const hosts = /[[*,]/.test(word) ? word.split(/,(?![^[]*\])/).map(hostPattern) : [];
  return (row) => {
    row.text ??= [row.name, row.domain, row.health, row.phase, row.troubles, row.doing].join("\n").toLowerCase();
    return row.text.includes(phrase) || hosts.some((fits) => fits(row.name.toLowerCase()));
  };
}

// One part of a host list, such as gpu[01-16,32], in which * stands for anything.
function hostPattern(part) {
  const parts = part.split(/\[([\d,-]+)\]/);
  const ranges = parts.filter((_, index) => index % 2).map((list) => list.split(",").map((span) => span.split("-")));
  const literal = (text) => text.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*");
  if (part.split(/\*+/).length > 5) return () => false; // each star multiplies the work
  const pattern = new RegExp(`^${parts.map((text, index) => (index % 2 ? "(\\d+)" : literal(text))).join("")}$`);
  const within = (digits, index) =>
    ranges[index].some(([first, last = first]) => +first <= +digits && +digits <= +last);
  return (name) => pattern.exec(name)?.slice(1).every(within);
}
