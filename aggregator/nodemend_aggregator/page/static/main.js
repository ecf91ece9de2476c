// Asks once a second, draws, and says so when what is on show is no longer current.

import { update } from "./dom.js";
import { Fleet } from "./feed.js";
import { list, matches, showFilters } from "./list.js";
import { FleetMap } from "./map.js";
import { load, panel } from "./node.js";
import { attention, summary } from "./overview.js";
import { FILTERS, go, link, place } from "./place.js";
import { matcher } from "./search.js";
import { age, number } from "./words.js";

const PACE_MS = 1000;
const STALE_MS = 5000;

const part = (id) => document.getElementById(id);
const [form, aside] = [part("filters"), part("node")];
const fleet = new Fleet();
const map = new FleetMap(part("map"), part("readout"));
let node = null; // the one that the panel shows
let opener = null;
let [heardAt, problem] = [0, ""];

function draw() {
  if (!fleet.cluster) return;
  const here = place();
  const wanted = matcher(here);
  const found = wanted ? fleet.rows.filter(wanted) : fleet.rows;
  update(part("source"), `${fleet.cluster.leader} · ${fleet.cluster.version}`);
  update(part("attention"), attention(fleet));
  update(part("summary"), summary(fleet));
  showFilters(form, fleet, here);
  update(part("matches"), wanted && matches(found, fleet, here));
  map.show(fleet, wanted, here.node, link({}));
  update(part("list"), list(found, fleet, here));
  drawPanel(here.node);
}

function drawPanel(name) {
  const opening = name && aside.dataset.name !== name;
  const closing = !name && !aside.hidden;
  aside.hidden = !name;
  aside.dataset.name = name ?? "";
  update(aside, name && panel(name, node?.name === name ? node : null, fleet.cluster.now));
  if (opening) {
    if (!aside.contains(document.activeElement)) opener = document.activeElement;
    aside.scrollTop = 0;
    aside.focus({ preventScroll: true });
  } else if (closing) opener?.focus({ preventScroll: true });
}

// By the wall clock, which goes on while a laptop sleeps. A tab out of sight is woken too seldom to judge.
function drawLink() {
  const silence = Math.abs(Date.now() - heardAt);
  const late = heardAt && silence > STALE_MS && !document.hidden;
  const state = problem || late ? "lost" : heardAt ? "live" : "connecting";
  const why = problem || "the aggregator does not answer";
  const shown = heardAt ? `What is shown is ${age(silence / 1000)} old. ` : "";
  document.body.dataset.link = state;
  update(part("link"), { live: "Live", connecting: "Connecting…", lost: `Not live: ${why}.` }[state]);
  update(part("link-detail"), state === "lost" && `${shown}Trying again.`);
  const wanting = fleet.rows.filter((row) => row.attention).length || (fleet.cluster?.warnings.length && "!");
  const prefix = state === "lost" ? "Not live · " : wanting ? `(${number(wanting)}) ` : "";
  document.title = `${prefix}${place().node ? `${place().node} · ` : ""}nodemend`;
}

async function loadNode() {
  const name = place().node;
  const loaded = name ? await load(name, node) : null;
  if (name === place().node) node = loaded;
}

async function keepAsking() {
  for (;;) {
    const began = Date.now();
    try {
      await Promise.all([fleet.refresh(), loadNode()]);
      draw();
      [heardAt, problem] = [began, ""];
    } catch (error) {
      problem = error.message;
    }
    drawLink();
    await new Promise((wake) => setTimeout(wake, PACE_MS));
  }
}

addEventListener("hashchange", () => {
  draw();
  drawLink();
  if (place().node !== node?.name) loadNode().then(draw, () => {}); // the next round says what failed
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  document.querySelector("#matches .name, #list .name")?.focus();
});
form.addEventListener("input", ({ target }) => {
  if (!FILTERS.includes(target.name)) return;
  const changes = { [target.name]: target.value, rows: "" };
  if (target.name !== "q") return go(changes);
  history.replaceState(null, "", link(changes)); // Back is not to undo a search letter by letter
  draw();
});
addEventListener("click", ({ target }) => target.closest(".to-list") && part("fleet-title").scrollIntoView());
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && place().node) go({ node: "" });
  if (event.key === "/" && event.target !== form.elements.q && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    form.elements.q.select();
    form.elements.q.focus();
  }
});
document.addEventListener("visibilitychange", drawLink);
setInterval(drawLink, PACE_MS / 2);
keepAsking();
