// The pages work without this file. It keeps them up to date, and reads values
// off the charts. It never builds markup.
"use strict";

const refreshEvery = 2000;

// A reload should not announce the last action again. These are outcomeFields in outcome.go.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  for (const name of ["done", "n", "of", "note", "repeated"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

// patch makes shown look like fresh with the fewest changes, so that focus,
// typing and scrolling survive a refresh.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  patchChildren(shown, fresh);
}

// A node with a data-id stands for one thing, such as a key's row, and is only ever
// patched from a node with the same. Otherwise, when a row goes, a button that has
// the focus would stay where it is, and act on the key of the next row.
function patchChildren(shown, fresh) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.id ?? ""}`;
  const unused = new Map();
  for (const node of shown.childNodes) unused.set(identity(node), [...(unused.get(identity(node)) ?? []), node]);
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = unused.get(identity(node))?.shift();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  wanted.forEach((node, i) => {
    if (shown.childNodes[i] !== node) shown.insertBefore(node, shown.childNodes[i] ?? null);
  });
}

const actionButtons = "main form[method=post] button";
// A button that has just moved takes no click for so long: the click was meant for what was there before.
const settleFor = 700;

function update(main, fresh) {
  const place = (button) => Math.round(button.getBoundingClientRect().top);
  const before = new Map([...document.querySelectorAll(actionButtons)].map((button) => [button, place(button)]));
  const focused = document.activeElement;
  patch(main, fresh);
  // Moving a node takes the focus from it.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  for (const button of document.querySelectorAll(actionButtons)) {
    if (before.get(button) === place(button)) continue;
    button.classList.add("moved");
    setTimeout(() => button.classList.remove("moved"), settleFor);
  }
}

// Unlike fetch, this parses the page with no help from a string-to-markup API,
// which the content security policy forbids.
function load() {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("GET", address);
    request.responseType = "document";
    request.timeout = 20000;
    request.onerror = request.ontimeout = () => reject(new Error("The server does not answer."));
    request.onload = () => {
      const page = request.response;
      if (request.status === 200 && page?.getElementById("live")) resolve(page.querySelector("main"));
      else reject(new Error(page?.getElementById("reason")?.textContent ?? `The server answered ${request.status}.`));
    };
    request.send();
  });
}

function keepLive(button) {
  const stale = document.getElementById("stale");
  let updated = new Date();
  let frozen = false;
  let pressing = false;
  const show = (state) => (button.textContent = button.dataset.state = state);
  // under is what the mouse was last moved over, and when.
  let under = { element: null, at: 0 };
  // A mouse that rests on a button, or moves among rows that have buttons, may be about to click one.
  const aiming = () =>
    under.element?.closest(actionButtons) || (under.element?.closest("table:has(button)") && performance.now() - under.at < refreshEvery);
  // Nothing may change under a press, a mouse that is aiming, text that is being copied, or an action that is under way.
  const held = () => frozen || pressing || aiming() || !getSelection().isCollapsed || document.body.ariaBusy || document.hidden;

  async function refresh() {
    try {
      const fresh = await load();
      if (held()) return;
      update(document.querySelector("main"), fresh);
      showReadout();
      updated = new Date();
      stale.hidden = true;
      show("Live");
    } catch (error) {
      stale.textContent = `Not updated since ${updated.toLocaleTimeString()}. ${error.message}`;
      stale.hidden = false;
      if (!frozen) show("Stale");
    }
  }
  async function tick() {
    if (!held()) await refresh();
    else if (!frozen && stale.hidden) show("Frozen");
    setTimeout(tick, refreshEvery);
  }

  addEventListener("pointerdown", ({ button }) => (pressing = button === 0));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (pressing = false));
  addEventListener("pointermove", ({ target, pointerType }) => {
    under = { element: pointerType === "mouse" && target instanceof Element ? target : null, at: performance.now() };
  });
  for (const away of ["pointerleave", "wheel", "keydown"]) document.documentElement.addEventListener(away, () => (under.element = null), { passive: true });
  button.addEventListener("click", () => {
    frozen = !frozen;
    show(frozen ? "Frozen" : "Live");
  });
  show("Live");
  button.hidden = false;
  setTimeout(tick, refreshEvery);
}

// pointed is the chart under the pointer, and where.
let pointed = null;

function readouts(chart) {
  return chart.dataset.readouts.trim().split("\n").map((line) => line.split("|"));
}

function showReadout() {
  if (!pointed) return;
  const { chart, x } = pointed;
  const [at, when, value] = readouts(chart).reduce((a, b) => (Math.abs(b[0] - x) < Math.abs(a[0] - x) ? b : a));
  chart.querySelector(".cursor").setAttribute("d", `M${at},0V100`);
  chart.querySelector("strong").textContent = value;
  chart.querySelector("small").textContent = when;
}

function clearReadout() {
  if (!pointed) return;
  const { chart } = pointed;
  chart.querySelector(".cursor").removeAttribute("d");
  chart.querySelector("strong").textContent = readouts(chart).at(-1)[2];
  chart.querySelector("small").textContent = chart.dataset.meaning;
  pointed = null;
}

addEventListener("pointermove", ({ target, clientX }) => {
  clearReadout();
  const plot = target.closest?.(".chart svg");
  if (!plot) return;
  const box = plot.getBoundingClientRect();
  pointed = { chart: plot.closest(".chart"), x: ((clientX - box.left) / box.width) * plot.viewBox.baseVal.width };
  showReadout();
});
document.documentElement.addEventListener("pointerleave", clearReadout);

const liveButton = document.getElementById("live");
if (liveButton) keepLive(liveButton);
