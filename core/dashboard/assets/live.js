// Keeps the page current by fetching it again. The server makes all markup, so
// users' text is escaped in one place.
"use strict";

const INTERVAL = 1000;
const TYPING_PAUSE = 200;
const FETCH_TIMEOUT = 8000;
const GONE_FOR = 10; // how many refreshes a row may stay after it has gone

const main = document.querySelector("main");
const offline = document.getElementById("offline");

let timer;
let turn = 0; // a reply from an earlier turn is out of date
let searched = false; // since the last refresh

function schedule(delay) {
  turn++;
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  if (document.hidden) return; // so that the server can stop scanning
  const mine = turn;
  const fresh = await load();
  if (mine !== turn) return;
  offline.hidden = fresh !== null;
  if (fresh) show(fresh);
  schedule(INTERVAL);
}

async function load() {
  try {
    // Not location.href, which fetch refuses if it carries a user name.
    const url = location.origin + location.pathname + location.search;
    const reply = await fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT) });
    const parsed = document.createElement("template");
    parsed.innerHTML = await reply.text();
    return parsed.content.querySelector("main[data-live]");
  } catch {
    return null;
  }
}

// show patches the page. The row that is in use stays where it is on the screen.
function show(fresh) {
  const row = searched ? undefined : rowInUse();
  const top = row?.getBoundingClientRect().top;
  searched = false;
  allowScroll(scrollY);
  patchChildren(main, fresh, row);
  if (!row?.isConnected) {
    main.style.marginTop = "";
    return;
  }
  const moved = () => row.getBoundingClientRect().top - top;
  allowScroll(scrollY + moved());
  scrollBy(0, moved());
  // At the top of the page there is nothing left to scroll.
  main.style.marginTop = (parseFloat(main.style.marginTop) || 0) - moved() + "px";
}

// allowScroll keeps the page tall enough to be scrolled to y, even if its rows go.
function allowScroll(y) {
  main.style.minHeight = y > 0 ? Math.ceil(y + innerHeight - main.offsetTop) + "px" : "";
}

function rowInUse() {
  const selection = getSelection();
  const isSelected = (row) => !selection.isCollapsed && selection.containsNode(row, true);
  return main.querySelector("tbody tr:hover") ??
    [...main.querySelectorAll("tbody tr")].find((row) => row.matches(":focus-within") || isSelected(row));
}

// byKey names each child by its tag, its id or data-key, and how many such came before.
function byKey(parent) {
  const children = new Map();
  for (const child of parent.childNodes) {
    let key = JSON.stringify([child.nodeName, child.id, child.dataset?.key]);
    while (children.has(key)) key += "+";
    children.set(key, child);
  }
  return children;
}

// patch changes only what differs, which keeps the focus and the selection.
function patch(node, fresh, used) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (node === used?.parentNode) patchRowsInPlace(node, fresh, used);
  else patchChildren(node, fresh, used);
}

function patchChildren(node, fresh, used) {
  const old = byKey(node);
  let last = null;
  const next = () => (last ? last.nextSibling : node.firstChild);
  for (const [key, child] of byKey(fresh)) {
    const kept = old.get(key);
    // Moving a node would take its focus, so those before it make way instead.
    if (kept?.parentNode === node) while (next() !== kept) next().remove();
    else node.insertBefore(kept ?? child, next());
    if (kept) patch(kept, child, used);
    last = kept ?? child;
  }
  while (next()) next().remove();
}

// patchRowsInPlace keeps the rows' order: new ones go last, and gone ones fade first.
function patchRowsInPlace(body, fresh, used) {
  const rows = byKey(fresh);
  for (const [key, row] of byKey(body)) {
    if (rows.has(key)) {
      patch(row, rows.get(key));
      rows.delete(key);
      continue;
    }
    row.dataset.gone = Number(row.dataset.gone ?? 0) + 1;
    if (row.dataset.gone > GONE_FOR && row !== used) row.remove();
  }
  body.append(...rows.values());
}

// A form with data-live searches as one types. Its action has the rest of the query.
document.addEventListener("input", ({ target }) => {
  if (!("live" in main.dataset && "live" in target.form.dataset)) return;
  history.replaceState(null, "", target.form.getAttribute("action") + new URLSearchParams({ q: target.value }));
  searched = true;
  schedule(TYPING_PAUSE);
});

// A second click would find the holder gone, and hide the first one's success.
document.addEventListener("submit", (event) => {
  if (event.target.method === "post") event.submitter.disabled = true;
  else if ("live" in event.target.dataset) event.preventDefault();
});

// Leaving the page aborts its fetch, which is no outage. Coming back needs a true page.
addEventListener("pagehide", () => turn++);
addEventListener("pageshow", (event) => event.persisted && location.reload());

// The notice of an eviction is shown once.
history.replaceState(null, "", location.search.replace(/&evicted=\d+$/, "") || undefined);

if ("live" in main.dataset) {
  schedule(INTERVAL);
  document.addEventListener("visibilitychange", () => schedule(0));
}
