// Keeps the page current by fetching it again. The server makes all markup, so
// users' text is escaped in one place.
"use strict";

const INTERVAL = 1000;
const TYPING_PAUSE = 200;
const FETCH_TIMEOUT = 8000;
const MAX_MARGIN = 130; // in pixels

const main = document.getElementById("qlock");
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
  // A page that failed to ask a question can become that question, which must not change while it is read.
  if (fresh && !("live" in fresh.dataset)) return location.reload();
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
    return parsed.content.getElementById(main.id);
  } catch {
    return null;
  }
}

// show makes the page the same as fresh, in order and in content. Only the scroll position heeds the viewer.
function show(fresh) {
  const row = searched ? undefined : rowInUse();
  const top = row?.getBoundingClientRect().top;
  searched = false;
  allowScroll(scrollY);
  patchChildren(main, fresh, nodeInUse());
  if (row?.isConnected) return keepInPlace(row, top);
  main.style.marginTop = "";
  // The rows will be back after an outage. Otherwise the browser brings what remains into view.
  if (!document.getElementById("problem")) allowScroll(0);
}

// keepInPlace brings a row back to where it was, unless that would push the first rows out of view.
function keepInPlace(row, top) {
  const room = main.querySelector("table").getBoundingClientRect().top;
  const moved = row.getBoundingClientRect().top - top;
  const y = scrollY + (room > -1 ? Math.min(moved, room) : moved);
  allowScroll(y);
  scrollTo(scrollX, y);
  // At the top of the page there is nothing left to scroll, so a margin makes up for a few rows.
  main.style.marginTop = Math.min((parseFloat(main.style.marginTop) || 0) + scrollY - y, MAX_MARGIN) + "px";
}

// allowScroll keeps the page tall enough to be scrolled to y, even if its rows go.
function allowScroll(y) {
  main.style.minHeight = y > 0 ? Math.ceil(y + innerHeight - main.offsetTop) + "px" : "";
}

// nodeInUse has the selection or the focus.
function nodeInUse() {
  const selection = getSelection();
  return selection.isCollapsed ? document.activeElement : selection.anchorNode;
}

// rowInUse is under the pointer or has the node in use, and is in view.
function rowInUse() {
  const node = nodeInUse();
  const row = main.querySelector("tbody tr:hover") ?? [...main.querySelectorAll("tbody tr")].find((tr) => tr.contains(node));
  const box = row?.getBoundingClientRect();
  return box?.bottom > 0 && box.top < innerHeight ? row : undefined;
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

// The patch functions change only what differs, which keeps the focus and the selection.

function patch(node, fresh, used) {
  if (node.nodeType !== Node.ELEMENT_NODE) return patchWords(node, fresh.data);
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, fresh, used);
}

function patchWords(node, text) {
  const old = node.data.split(/(\s+)/);
  let at = 0;
  for (const [i, word] of text.split(/(\s+)/).entries()) {
    if (word !== old[i]) node.replaceData(at, old[i]?.length ?? 0, word);
    at += word.length;
  }
  node.deleteData(at, node.length - at);
}

function patchChildren(node, fresh, used) {
  const old = byKey(node);
  const wanted = byKey(fresh);
  for (const [key, child] of old) {
    if (!wanted.has(key)) child.remove();
  }
  let next = node.firstChild;
  for (const [key, child] of wanted) {
    const kept = old.get(key);
    // Moving a node would take its focus and its selection, so the others move around the one in use.
    if (kept === next || kept?.contains(used)) next = kept.nextSibling;
    else node.insertBefore(kept ?? child, next);
    if (kept) patch(kept, child, used);
  }
}

const isLive = (form) => "live" in main.dataset && "live" in form.dataset;

// A form with data-live searches as one types. Its action has the rest of the query.
document.addEventListener("input", ({ target }) => {
  if (!isLive(target.form)) return;
  history.replaceState(null, "", target.form.getAttribute("action") + new URLSearchParams({ q: target.value }));
  searched = true;
  schedule(TYPING_PAUSE);
});

// A second click would find the holder gone, and hide the first one's success.
document.addEventListener("submit", (event) => {
  if (event.target.method === "post") event.submitter.disabled = true;
  else if (isLive(event.target)) event.preventDefault();
});

// Leaving the page aborts its fetch, which is no outage. Coming back needs a true page.
addEventListener("pagehide", () => turn++);
addEventListener("pageshow", (event) => event.persisted && location.reload());

// The notice of an eviction is shown once.
history.replaceState(null, "", location.search.replace(/&evicted=\w+$/, "") || undefined);

if ("live" in main.dataset) {
  schedule(INTERVAL);
  document.addEventListener("visibilitychange", () => schedule(0));
}
